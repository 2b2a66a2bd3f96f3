//! Seeded random problems against naive loops, on each instruction set that the host includes.
//!
//! Operands are small integers, so every reduction order gives the same value and results are compared exactly.

mod convolution;
mod matmul;

use fastrand::Rng;
use ferro_ir::DType;
use ferro_library::microkernel::MicrokernelSpec;
use ferro_library::partition::split_range;
use ferro_library::{ContractionPlan, RowSplit};
use ferro_simd::HostIsa;
use ferro_system::LibraryArgs;
use ferro_target::{CpuInfo, InstructionSet};
use half::{bf16, f16};

use crate::{create_contraction_kernel, create_packing_kernel};

/// The real and imaginary components.
type ComplexValue = [f64; 2];

/// The value of the guard bytes around each array. It is a NaN in every float type, so an out-of-bounds read corrupts
/// the result.
const GUARD: u8 = 0xff;
const GUARD_BYTES: usize = 256;

/// A processor for each instruction set that the host includes and that has its own microkernels for `dtype`, with an L2
/// size in the range that detection gives.
fn list_cpus(rng: &mut Rng, dtype: DType) -> Vec<CpuInfo> {
    let create_cpu =
        |isa: InstructionSet| CpuInfo { l2_bytes: [256, 512, 1280, 2048][rng.usize(..4)] << 10, ..CpuInfo::new(isa) };
    let mut cpus = Vec::from_iter(CpuInfo::detect().isa.list_subsets().into_iter().map(create_cpu));
    let accumulator = if dtype.is_integer() { DType::I32 } else { dtype.accumulator() };
    let get_arithmetic =
        |cpu: &CpuInfo| MicrokernelSpec::new(cpu, dtype, accumulator, true).map(|spec| spec.arithmetic);
    cpus.dedup_by_key(|cpu| (HostIsa::new(cpu.isa), get_arithmetic(cpu)));
    cpus
}

fn generate_values(rng: &mut Rng, dtype: DType, len: usize) -> Vec<ComplexValue> {
    let range = match dtype {
        DType::I8 => -128..=127,
        DType::U8 => 0..=255,
        _ => -3..=3,
    };
    let mut generate_component = || f64::from(rng.i32(range.clone()));
    (0..len).map(|_| [generate_component(), if dtype.is_complex() { generate_component() } else { 0.0 }]).collect()
}

fn encode_values(dtype: DType, values: &[ComplexValue]) -> Vec<u8> {
    let mut bytes = Vec::new();
    for &component in values.iter().flat_map(|value| &value[..1 + usize::from(dtype.is_complex())]) {
        match dtype.real() {
            DType::F64 => bytes.extend(component.to_ne_bytes()),
            DType::F32 => bytes.extend((component as f32).to_ne_bytes()),
            DType::BF16 => bytes.extend(bf16::from_f64(component).to_ne_bytes()),
            DType::F16 => bytes.extend(f16::from_f64(component).to_ne_bytes()),
            DType::I32 => bytes.extend((component as i64 as i32).to_ne_bytes()),
            _ => bytes.push(component as i32 as u8),
        }
    }
    bytes
}

/// An array between guard bytes.
struct GuardedArray {
    memory: Vec<u8>,
    start: usize,
    len: usize,
}

impl GuardedArray {
    fn filled_with_guards(len: usize) -> Self {
        let memory = vec![GUARD; len + 3 * GUARD_BYTES];
        let start = GUARD_BYTES + memory.as_ptr().align_offset(64);
        Self { memory, start, len }
    }

    fn new(bytes: &[u8]) -> Self {
        let mut array = Self::filled_with_guards(bytes.len());
        array.memory[array.start..][..bytes.len()].copy_from_slice(bytes);
        array
    }

    fn as_mut_ptr(&mut self) -> *mut u8 {
        self.memory.as_mut_ptr().wrapping_add(self.start)
    }

    fn get_checked_contents(&self) -> &[u8] {
        let (before, rest) = self.memory.split_at(self.start);
        let (get_checked_contents, after) = rest.split_at(self.len);
        assert!(before.iter().chain(after).all(|&byte| byte == GUARD), "a guard byte was overwritten");
        get_checked_contents
    }
}

/// Returns the result of `plan`, after checking that its row split gives the same bits.
fn run_plan(rng: &mut Rng, plan: &ContractionPlan, a: &[u8], b: &[u8], result_bytes: usize) -> Vec<u8> {
    let (mut a, mut b, mut c) =
        (GuardedArray::new(a), GuardedArray::new(b), GuardedArray::filled_with_guards(result_bytes));
    if let Some(packing) = plan.packing() {
        let mut packed = GuardedArray::filled_with_guards(packing.compute_packed_bytes());
        // SAFETY: the arrays have the planned sizes.
        unsafe {
            create_packing_kernel(packing.clone()).unwrap().run(LibraryArgs(&[b.as_mut_ptr(), packed.as_mut_ptr()]))
        };
        b = GuardedArray::new(packed.get_checked_contents());
    }
    let kernel = create_contraction_kernel(plan.clone()).unwrap();
    // SAFETY: the arrays have the planned sizes.
    unsafe { kernel.run(LibraryArgs(&[a.as_mut_ptr(), b.as_mut_ptr(), c.as_mut_ptr()])) };
    if let Some(RowSplit { row_count, preferred_block_rows: preferred_block }) = plan.row_split() {
        let by_rows = kernel.as_row_kernel().unwrap();
        let row_bytes = result_bytes / row_count;
        for rows in split_range(0..row_count, rng.usize(1..=2 * preferred_block)) {
            let mut block = GuardedArray::filled_with_guards(rows.len() * row_bytes);
            let origin = block.as_mut_ptr().wrapping_sub(rows.start * row_bytes);
            // SAFETY: these rows of the result exist.
            unsafe { by_rows.run_rows(LibraryArgs(&[a.as_mut_ptr(), b.as_mut_ptr(), origin]), rows.clone()) };
            assert!(
                block.get_checked_contents() == &c.get_checked_contents()[rows.start * row_bytes..rows.end * row_bytes],
                "rows {rows:?}"
            );
        }
    }
    c.get_checked_contents().to_vec()
}
