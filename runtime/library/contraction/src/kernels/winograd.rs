//! The transforms of Winograd's algorithm for f32, vectorised over features.
//!
//! A tile of `N` by `N` points is transformed along its columns and then along its rows. F(2, 3) interpolates at 0, ±1 and
//! infinity, and F(4, 3) at 0, ±`A`, ±`B` and infinity.

use ferro_library::convolution::{MAX_TILE_POINTS, WinogradTile};
use ferro_library::microkernel::Arithmetic;
use ferro_simd::{HostIsa, Portable, Simd, SimdKernel, match_register};
use ferro_target::InstructionSet;

/// Nearly reciprocal points keep the coefficients near 1, which makes the rounding error several times smaller than with 1
/// and 2. Their products are exact in f32.
const A: f32 = 0.625;
const B: f32 = 1.5;
const A2: f32 = A * A;
const B2: f32 = B * B;

/// Transforms `row_count` input features of a filter, for `bytes` of output features. Rows of `target` are whole vectors.
pub struct FilterArgs {
    pub source: *const u8,
    pub source_row_stride: usize,
    pub target: *mut u8,
    pub row_count: usize,
    pub bytes: usize,
}

/// Transforms the `bytes` of features of one tile of the input, and writes whole vectors.
pub struct InputArgs {
    /// In row-major order.
    pub pixels: [*const u8; MAX_TILE_POINTS],
    pub bytes: usize,
    pub target: *mut u8,
    pub point_stride: usize,
}

/// Transforms the points of one tile, of which it reads whole vectors, to `bytes` of features of each result.
pub struct OutputArgs {
    pub source: *const u8,
    pub point_stride: usize,
    /// In row-major order.
    pub pixels: [*mut u8; MAX_TILE_POINTS],
    pub bytes: usize,
    /// A vector in which some lane becomes NaN if any result is not finite.
    pub check: *mut u8,
}

#[derive(Clone, Copy)]
pub struct WinogradKernels {
    pub transform_filter: unsafe fn(&FilterArgs),
    pub transform_input: unsafe fn(&InputArgs),
    pub transform_output: unsafe fn(&OutputArgs),
}

impl WinogradKernels {
    /// # Panics
    /// If the host does not include `isa`.
    pub fn new(isa: InstructionSet, tile: WinogradTile) -> Self {
        let isa = HostIsa::new(isa).expect("the plan's `KernelTable` has been created");
        match_register!(isa, S => Self::select_by_tile::<S>(tile), _ => Self::select_by_tile::<Portable>(tile))
    }

    fn select_by_tile<S: Simd>(tile: WinogradTile) -> Self {
        match tile {
            WinogradTile::Size2 => Self::instantiate::<S, 4>(),
            WinogradTile::Size4 => Self::instantiate::<S, 6>(),
        }
    }

    fn instantiate<S: Simd, const N: usize>() -> Self {
        Self {
            transform_filter: S::run_kernel::<FilterTransform<N>>,
            transform_input: S::run_kernel::<InputTransform<N>>,
            transform_output: S::run_kernel::<OutputTransform<N>>,
        }
    }
}

/// `x + factor * y`.
#[inline(always)]
unsafe fn add_scaled<S: Simd>(x: S, factor: f32, y: S) -> S {
    x.multiply_add(S::splat((&raw const factor).cast(), 4), y, Arithmetic::F32)
}

#[inline(always)]
unsafe fn add<S: Simd>(x: S, y: S) -> S {
    x.add(y, Arithmetic::F32)
}

#[inline(always)]
unsafe fn scale<S: Simd>(factor: f32, x: S) -> S {
    add_scaled(S::zero(), factor, x)
}

/// Evaluates the polynomial `g` at each point, divided by the product of that point's distances to the others.
#[inline(always)]
unsafe fn transform_filter_line<S: Simd, const N: usize>([g0, g1, g2]: [S; 3]) -> [S; 6] {
    if N == 4 {
        let even = scale(0.5, add(g0, g2));
        return [g0, add_scaled(even, 0.5, g1), add_scaled(even, -0.5, g1), g2, g2, g2];
    }
    let (a_weight, b_weight) = (0.5 / (A2 * (A2 - B2)), 0.5 / (B2 * (B2 - A2)));
    let (a_even, b_even) = (scale(a_weight, add_scaled(g0, A2, g2)), scale(b_weight, add_scaled(g0, B2, g2)));
    [
        scale(1.0 / (A2 * B2), g0),
        add_scaled(a_even, A * a_weight, g1),
        add_scaled(a_even, -A * a_weight, g1),
        add_scaled(b_even, B * b_weight, g1),
        add_scaled(b_even, -B * b_weight, g1),
        g2,
    ]
}

/// The coefficients for each point are those of the monic polynomial whose roots are the other finite points.
#[inline(always)]
unsafe fn transform_input_line<S: Simd, const N: usize>([d0, d1, d2, d3, d4, d5]: [S; 6]) -> [S; 6] {
    if N == 4 {
        return [add_scaled(d0, -1.0, d2), add(d2, d1), add_scaled(d2, -1.0, d1), add_scaled(d3, -1.0, d1), d4, d5];
    }
    let (a_even, a_odd) = (add_scaled(d4, -B2, d2), add_scaled(d3, -B2, d1));
    let (b_even, b_odd) = (add_scaled(d4, -A2, d2), add_scaled(d3, -A2, d1));
    [
        add_scaled(a_even, -A2, add_scaled(d2, -B2, d0)),
        add_scaled(a_even, A, a_odd),
        add_scaled(a_even, -A, a_odd),
        add_scaled(b_even, B, b_odd),
        add_scaled(b_even, -B, b_odd),
        add_scaled(add_scaled(d5, -B2, d3), -A2, a_odd),
    ]
}

/// Result `i` is the sum over the points of `point^i * m`.
#[inline(always)]
unsafe fn transform_output_line<S: Simd, const N: usize>([m0, m1, m2, m3, m4, m5]: [S; 6]) -> [S; 4] {
    let (a_even, a_odd) = (add(m1, m2), add_scaled(m1, -1.0, m2));
    if N == 4 {
        return [add(m0, a_even), add(a_odd, m3), m4, m5];
    }
    let (b_even, b_odd) = (add(m3, m4), add_scaled(m3, -1.0, m4));
    [
        add(add(m0, a_even), b_even),
        add_scaled(scale(A, a_odd), B, b_odd),
        add_scaled(scale(A2, a_even), B2, b_even),
        add_scaled(add_scaled(m5, A * A2, a_odd), B * B2, b_odd),
    ]
}

struct FilterTransform<const N: usize>;

impl<const N: usize> SimdKernel for FilterTransform<N> {
    type Args = FilterArgs;

    #[inline(always)]
    unsafe fn run<S: Simd>(args: &FilterArgs) {
        let width = args.bytes.next_multiple_of(S::BYTES);
        let (tap_stride, point_stride) = (args.row_count * args.source_row_stride, args.row_count * width);
        for feature in 0..args.row_count {
            for offset in (0..args.bytes).step_by(S::BYTES) {
                let source = args.source.add(feature * args.source_row_stride + offset);
                let mut columns = [[S::zero(); 6]; 3];
                for x in 0..3 {
                    let mut taps = [S::zero(); 3];
                    for y in 0..3 {
                        taps[y] =
                            S::load_partial(source.add((3 * y + x) * tap_stride), (args.bytes - offset).min(S::BYTES));
                    }
                    columns[x] = transform_filter_line::<S, N>(taps);
                }
                for y in 0..N {
                    let points = transform_filter_line::<S, N>([columns[0][y], columns[1][y], columns[2][y]]);
                    for x in 0..N {
                        points[x].store(args.target.add((N * y + x) * point_stride + feature * width + offset));
                    }
                }
            }
        }
    }
}

struct InputTransform<const N: usize>;

impl<const N: usize> SimdKernel for InputTransform<N> {
    type Args = InputArgs;

    #[inline(always)]
    unsafe fn run<S: Simd>(args: &InputArgs) {
        let full_bytes = args.bytes / S::BYTES * S::BYTES;
        for offset in (0..full_bytes).step_by(S::BYTES) {
            Self::transform_vector::<S, false>(args, offset);
        }
        if full_bytes < args.bytes {
            Self::transform_vector::<S, true>(args, full_bytes);
        }
    }
}

impl<const N: usize> InputTransform<N> {
    #[inline(always)]
    unsafe fn transform_vector<S: Simd, const IS_TAIL: bool>(args: &InputArgs, offset: usize) {
        let mut rows = [[S::zero(); 6]; N];
        for x in 0..N {
            let mut column = [S::zero(); 6];
            for y in 0..N {
                let source = args.pixels[N * y + x].add(offset);
                column[y] = if IS_TAIL { S::load_partial(source, args.bytes - offset) } else { S::load(source) };
            }
            let column = transform_input_line::<S, N>(column);
            for y in 0..N {
                rows[y][x] = column[y];
            }
        }
        let (mut target, point_stride) = (args.target.add(offset), args.point_stride);
        for y in 0..N {
            let points = transform_input_line::<S, N>(rows[y]);
            for x in 0..N {
                points[x].store(target);
                target = target.wrapping_add(point_stride);
            }
        }
    }
}

struct OutputTransform<const N: usize>;

impl<const N: usize> SimdKernel for OutputTransform<N> {
    type Args = OutputArgs;

    #[inline(always)]
    unsafe fn run<S: Simd>(args: &OutputArgs) {
        let full_bytes = args.bytes / S::BYTES * S::BYTES;
        for offset in (0..full_bytes).step_by(S::BYTES) {
            Self::transform_vector::<S, false>(args, offset);
        }
        if full_bytes < args.bytes {
            Self::transform_vector::<S, true>(args, full_bytes);
        }
    }
}

impl<const N: usize> OutputTransform<N> {
    #[inline(always)]
    unsafe fn transform_vector<S: Simd, const IS_TAIL: bool>(args: &OutputArgs, offset: usize) {
        let (mut source, mut columns) = (args.source.add(offset), [[S::zero(); 6]; 4]);
        for y in 0..N {
            let mut points = [S::zero(); 6];
            for x in 0..N {
                points[x] = S::load(source);
                source = source.wrapping_add(args.point_stride);
            }
            let row = transform_output_line::<S, N>(points);
            for x in 0..N - 2 {
                columns[x][y] = row[x];
            }
        }
        let mut check = S::load(args.check);
        for x in 0..N - 2 {
            let results = transform_output_line::<S, N>(columns[x]);
            for y in 0..N - 2 {
                let target = args.pixels[(N - 2) * y + x].add(offset);
                if IS_TAIL {
                    results[y].store_partial(target, args.bytes - offset)
                } else {
                    results[y].store(target)
                }
                check = add_scaled(check, 0.0, results[y]);
            }
        }
        check.store(args.check);
    }
}
