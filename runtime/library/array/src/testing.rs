//! Runs library kernels in tests.

use ferro_system::{LibraryArgs, LibraryKernel};

/// Returns the outputs of `kernel`, after checking that it writes only within them and gives the same bits by rows.
pub fn run_and_check_kernel(
    kernel: &dyn LibraryKernel,
    row_count: usize,
    inputs: &[*const u8],
    output_bytes: &[usize],
) -> Vec<Vec<u8>> {
    const GUARD: u8 = 0xA5;
    let collect_outputs = |run: &dyn Fn(LibraryArgs<'_>)| -> Vec<Vec<u8>> {
        let filler = u128::from_ne_bytes([GUARD; 16]);
        let mut outputs: Vec<Vec<u128>> = output_bytes.iter().map(|bytes| vec![filler; bytes / 16 + 8]).collect();
        let inputs = inputs.iter().map(|input| input.cast_mut());
        run(LibraryArgs(
            &inputs.chain(outputs.iter_mut().map(|output| output.as_mut_ptr().cast())).collect::<Vec<_>>(),
        ));
        let trim = |(output, &bytes): (&Vec<u128>, &usize)| {
            let (written, guards) = bytemuck::cast_slice::<_, u8>(output).split_at(bytes);
            assert!(guards.iter().all(|&byte| byte == GUARD));
            written.to_vec()
        };
        outputs.iter().zip(output_bytes).map(trim).collect()
    };
    // SAFETY: tests pass arrays of the planned types.
    let outputs = collect_outputs(&|args| unsafe { kernel.run(args) });
    if let Some(kernel) = kernel.as_row_kernel() {
        let halves = [row_count / 2..row_count, 0..row_count / 2];
        // SAFETY: tests pass arrays of the planned types, which have `row_count` rows.
        let run_halves =
            |args: LibraryArgs<'_>| halves.iter().for_each(|rows| unsafe { kernel.run_rows(args, rows.clone()) });
        assert!(outputs == collect_outputs(&run_halves));
    }
    outputs
}

/// Stores the low `element_bytes` of each element contiguously, aligned for any type.
pub fn encode_elements(elements: &[u128], element_bytes: usize) -> Vec<u128> {
    let mut packed = vec![0_u128; (elements.len() * element_bytes).div_ceil(16)];
    for (bytes, element) in bytemuck::cast_slice_mut::<_, u8>(&mut packed).chunks_mut(element_bytes).zip(elements) {
        bytes.copy_from_slice(&element.to_le_bytes()[..element_bytes]);
    }
    packed
}

pub fn decode_elements(bytes: &[u8], element_bytes: usize) -> Vec<u128> {
    bytes.chunks(element_bytes).map(|bytes| bytes.iter().rfold(0, |bits, &byte| bits << 8 | u128::from(byte))).collect()
}
