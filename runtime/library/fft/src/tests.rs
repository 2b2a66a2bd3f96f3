//! Every kind of transform against the definition.

use std::f64::consts::TAU;

use super::*;

type C = Complex<f64>;

/// A batch size, and then the lengths.
const SHAPES: &[&[usize]] = &[
    &[1, 1],
    &[3, 2],
    &[2, 37],
    &[70, 128],
    &[19, 16],
    &[8, 2],
    &[9, 3],
    &[150, 21],
    &[37, 50],
    &[17, 143],
    &[11, 400],
    &[2, 45, 14],
    &[1, 2, 9],
    &[2, 4, 8],
    &[1, 8, 3],
    &[3, 15, 22],
    &[1, 128, 70],
    &[1, 64, 64],
    &[2, 1, 6],
    &[2, 16, 6, 11],
    &[1, 5, 32, 4],
];

fn generate_signal(len: usize) -> Vec<C> {
    let mut random = fastrand::Rng::with_seed(len as u64);
    (0..len).map(|_| C::new(random.f32().into(), random.f32().into()) - C::new(0.5, 0.5)).collect()
}

fn compute_naive_dft(mut data: Vec<C>, lengths: &[usize]) -> Vec<C> {
    let mut stride = 1;
    for &length in lengths.iter().rev() {
        let roots: Vec<C> = (0..length).map(|k| C::cis(-TAU * k as f64 / length as f64)).collect();
        let element = |index: usize| {
            let k = index / stride % length;
            (0..length).map(|j| data[index - k * stride + j * stride] * roots[j * k % length]).sum()
        };
        data = (0..data.len()).map(element).collect();
        stride *= length;
    }
    data
}

/// Runs in both precisions on the interleaved real and imaginary components in `input`.
fn check_transform(kind: FftKind, shape: &[usize], lengths: &[usize], input: &[f64], expected: &[f64]) {
    fn run_kernel<T: FftFloat + Into<f64>>(kernel: &dyn LibraryKernel, input: &[f64], len: usize) -> Vec<f64> {
        let mut input: Vec<T> = input.iter().map(|&x| T::round_from_f64(x)).collect();
        let mut output = vec![T::round_from_f64(f64::NAN); len];
        // SAFETY: the arrays have the planned types.
        unsafe { kernel.run(LibraryArgs(&[input.as_mut_ptr().cast(), output.as_mut_ptr().cast()])) };
        output.into_iter().map(Into::into).collect()
    }
    let dtypes = if kind == FftKind::RealForward { [DType::F32, DType::F64] } else { [DType::C64, DType::C128] };
    let [single, double] = dtypes.map(|dtype| create_fft_kernel(kind, lengths, &Type::new(dtype, shape)));
    let max_magnitude = expected.iter().fold(0.0, |max_magnitude, x| x.abs().max(max_magnitude));
    let outputs =
        [run_kernel::<f32>(&*single, input, expected.len()), run_kernel::<f64>(&*double, input, expected.len())];
    for (output, tolerance) in outputs.iter().zip([2e-6, 1e-13]) {
        let is_close = output.iter().zip(expected).all(|(x, y)| (x - y).abs() <= tolerance * max_magnitude);
        assert!(is_close, "{kind:?} of {shape:?} is not within {tolerance}");
    }
}

#[test]
fn complex_transforms_match_the_definition() {
    for &shape in SHAPES {
        let signal = generate_signal(shape.iter().product());
        let spectrum = compute_naive_dft(signal.clone(), &shape[1..]);
        let (signal, spectrum) = (bytemuck::cast_slice(&signal), bytemuck::cast_slice(&spectrum));
        check_transform(FftKind::Forward, shape, &shape[1..], signal, spectrum);
        check_transform(FftKind::Inverse, shape, &shape[1..], spectrum, signal);
    }
}

#[test]
fn real_transforms_match_the_definition() {
    for &shape in SHAPES {
        let (&last, others) = shape.split_last().unwrap();
        let signal: Vec<f64> = generate_signal(shape.iter().product()).iter().map(|x| x.re).collect();
        let spectrum = compute_naive_dft(signal.iter().map(C::from).collect(), &shape[1..]);
        let mut half: Vec<C> = spectrum.chunks(last).flat_map(|row| &row[..=last / 2]).copied().collect();
        check_transform(FftKind::RealForward, shape, &shape[1..], &signal, bytemuck::cast_slice(&half));

        // The imaginary parts at zero and at the Nyquist frequency make no difference.
        half[0].im += 1.0;
        if last % 2 == 0 {
            half[last / 2].im -= 0.5;
        }
        let half_shape = [others, &[last / 2 + 1]].concat();
        check_transform(FftKind::RealInverse, &half_shape, &shape[1..], bytemuck::cast_slice(&half), &signal);
    }
}

#[test]
fn long_transforms_match_an_undivided_one() {
    for length in [1 << 19, 2 * 45 * 3001] {
        let signal: Vec<f64> = generate_signal(length).iter().map(|x| x.re).collect();
        let complex_signal = Vec::from_iter(signal.iter().map(C::from));
        let mut spectrum = complex_signal.clone();
        f64::plan_fft(length, FftDirection::Forward).process(&mut spectrum);
        let [complex_signal, spectrum] = [&complex_signal, &spectrum].map(|x| bytemuck::cast_slice::<C, f64>(x));
        check_transform(FftKind::Forward, &[length], &[length], complex_signal, spectrum);
        check_transform(FftKind::RealForward, &[length], &[length], &signal, &spectrum[..length + 2]);
        check_transform(FftKind::RealInverse, &[length / 2 + 1], &[length], &spectrum[..length + 2], &signal);
    }
}

#[test]
fn empty_arrays_are_not_accessed() {
    check_transform(FftKind::Forward, &[0, 4], &[4], &[], &[]);
    check_transform(FftKind::RealForward, &[3, 0], &[0], &[], &[]);
}
