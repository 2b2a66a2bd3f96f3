//! Library kernels that move and order the elements of arrays: strided copies, sorts, top-k and scans.
//!
//! Each `create_*` function returns a [`LibraryKernel`] whose arguments are its inputs and then its outputs, or `None` if the
//! host does not include the instruction set of `cpu`.

use ferro_ir::{BinaryOp, SortKey, StridedCopy, Type};
use ferro_simd::HostIsa;
use ferro_system::LibraryKernel;
use ferro_target::CpuInfo;

pub use crate::copy::transpose_matrix;

mod copy;
mod rows;
mod scan;
mod sort;
#[cfg(test)]
mod testing;

/// Creates the kernel of a copy from strided memory into a dense array.
pub fn create_copy_kernel(cpu: &CpuInfo, spec: &StridedCopy) -> Option<Box<dyn LibraryKernel>> {
    let strides: Vec<isize> = spec.strides.iter().map(|stride| (stride * spec.element_bytes) as isize).collect();
    Some(Box::new(copy::CopyKernel::new(HostIsa::new(cpu.isa)?, spec.element_bytes, &spec.shape, &strides)))
}

/// Copies a host's array, whose strides count bytes and may be negative, zero or unaligned, into a dense one.
///
/// # Safety
/// `source` is the address of the element whose indices are all 0, and every element that `shape` and `byte_strides`
/// address from it is readable. `destination` is valid for writes of the dense array and overlaps none of them.
pub unsafe fn copy_from_host(
    source: *const u8,
    destination: *mut u8,
    element_bytes: usize,
    shape: &[usize],
    byte_strides: &[isize],
) {
    let kernel = copy::CopyKernel::new(HostIsa::get_host(), element_bytes, shape, byte_strides);
    // SAFETY: the caller guarantees that both arrays are valid for `shape`, and a copy needs no alignment.
    unsafe { kernel.run(ferro_system::LibraryArgs(&[source.cast_mut(), destination])) }
}

/// Creates the kernel of [`OpKind::SortByKey`](ferro_ir::OpKind::SortByKey).
pub fn create_sort_kernel(cpu: &CpuInfo, keys: &[SortKey], operands: &[Type]) -> Option<Box<dyn LibraryKernel>> {
    Some(Box::new(sort::SortKernel::new(HostIsa::new(cpu.isa)?, keys, operands)))
}

/// Creates the kernel of [`OpKind::TopK`](ferro_ir::OpKind::TopK), whose outputs are the values and their indices.
pub fn create_top_k_kernel(cpu: &CpuInfo, k: usize, operand: &Type) -> Option<Box<dyn LibraryKernel>> {
    Some(Box::new(sort::TopKKernel::new(HostIsa::new(cpu.isa)?, k, operand)))
}

/// Creates the kernel of a scan along the last axis, if [`ferro_library::scan::plan_scan`] has a plan for it.
pub fn create_scan_kernel(
    cpu: &CpuInfo,
    op: BinaryOp,
    reverse: bool,
    operand: &Type,
) -> Option<Box<dyn LibraryKernel>> {
    Some(Box::new(scan::ScanKernel::new(HostIsa::new(cpu.isa)?, op, reverse, operand)?))
}
