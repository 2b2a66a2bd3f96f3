//! The caller's host memory, as the source or destination of a transfer.

use std::mem::MaybeUninit;
use std::ptr::{self, NonNull};
use std::sync::Arc;

use ferro_ir::DType;
use ferro_system::LibraryArgs;
use ferro_trace::{Label, start_span};

use crate::BufferShape;
use crate::shape::AxisValues;

/// Notifies the owner that Ferro no longer uses its memory.
pub type ReleaseCallback = Box<dyn FnOnce() + Send + Sync>;

/// Externally owned memory, which stays readable until this is dropped.
pub struct ExternalMemory {
    data: *const u8,
    is_writable: bool,
    release: Option<ReleaseCallback>,
}

// SAFETY: PJRT lets any thread use the memory, and this type never dereferences `data`.
unsafe impl Send for ExternalMemory {}
// SAFETY: a shared reference only gives a copy of `data`.
unsafe impl Sync for ExternalMemory {}

impl ExternalMemory {
    /// # Safety
    /// `data` is readable, and also writable if `is_writable`, for the size of the array that the result is created for,
    /// until the result is dropped.
    pub unsafe fn new(data: *const u8, is_writable: bool, release: Option<ReleaseCallback>) -> Self {
        Self { data, is_writable, release }
    }

    pub fn is_writable(&self) -> bool {
        self.is_writable
    }

    pub fn address(&self) -> *const u8 {
        self.data
    }
}

impl Drop for ExternalMemory {
    fn drop(&mut self) {
        if let Some(release) = self.release.take() {
            release();
        }
    }
}

/// A strided host array to upload. It is valid only during the call, unless [`Self::adopt`] takes its memory.
pub struct HostArray<'a> {
    data: *const u8,
    shape: &'a BufferShape,
    strides: AxisValues,
    /// Present if the caller allows a zero-copy upload.
    make_external: Option<&'a mut dyn FnMut() -> ExternalMemory>,
}

impl<'a> HostArray<'a> {
    /// # Safety
    /// Every element of `shape`, found from `data` by `strides` in bytes, is readable for `'a`.
    pub unsafe fn new(
        data: *const u8,
        shape: &'a BufferShape,
        strides: AxisValues,
        make_external: Option<&'a mut dyn FnMut() -> ExternalMemory>,
    ) -> Self {
        Self { data, shape, strides, make_external }
    }

    pub fn shape(&self) -> &BufferShape {
        self.shape
    }

    /// Takes the memory without copying, if the caller allows that, it has `alignment`, and it equals what
    /// [`Self::copy_to`] would write.
    pub fn adopt(&mut self, alignment: usize) -> Option<ExternalMemory> {
        let is_adoptable = self.shape.bytes() > 0
            && self.data.addr().is_multiple_of(alignment)
            && count_padding_bits(self.shape.dtype()) == 0
            && self.shape.is_laid_out_by(&self.strides);
        self.make_external.take().filter(|_| is_adoptable).map(|make_external| make_external())
    }

    /// Fills `target`, of the shape's size, in the shape's layout.
    pub fn copy_to(&self, target: &mut [MaybeUninit<u8>]) {
        assert_eq!(target.len(), self.shape.bytes());
        let _span = start_span(|| Label::transfer("copy from the host", target.len()));
        // SAFETY: `new` requires that every strided element is readable, and `target` has `shape.bytes()` bytes.
        unsafe { copy_to_dense(self.data, &self.strides, self.shape, target.as_mut_ptr().cast()) };
        let padding_bits = count_padding_bits(self.shape.dtype());
        if padding_bits > 0 {
            // SAFETY: `copy_to_dense` wrote every byte.
            unsafe { target.assume_init_mut() }.iter_mut().for_each(|byte| *byte &= u8::MAX >> padding_bits);
        }
    }
}

/// The destination of a download. It is valid until the transfer's event is ready.
pub struct HostSink {
    data: NonNull<u8>,
    source: Arc<BufferShape>,
    region: TransferRegion,
}

pub enum TransferRegion {
    /// The full array in this shape, which differs from the source's only in layout.
    Array(BufferShape),
    Bytes(std::ops::Range<usize>),
}

// SAFETY: the transfer has exclusive access to `data`, on any thread.
unsafe impl Send for HostSink {}

impl HostSink {
    /// # Safety
    /// `data` is writable for the size of `region` until the sink is dropped.
    pub unsafe fn new(data: NonNull<u8>, source: Arc<BufferShape>, region: TransferRegion) -> Self {
        Self { data, source, region }
    }

    /// The bytes of the buffer that the transfer reads.
    pub fn get_source_range(&self) -> std::ops::Range<usize> {
        if let TransferRegion::Bytes(range) = &self.region { range.clone() } else { 0..self.source.bytes() }
    }

    /// `contents` starts with the bytes of [`Self::get_source_range`].
    pub fn fill(self, contents: &[u8]) {
        let contents = &contents[..self.get_source_range().len()];
        let _span = start_span(|| Label::transfer("copy to the host", contents.len()));
        match &self.region {
            // SAFETY: `contents` is an array of the source's shape, and `new` requires `shape.bytes()` writable bytes.
            TransferRegion::Array(shape) => unsafe {
                copy_to_dense(contents.as_ptr(), &self.source.get_byte_strides(), shape, self.data.as_ptr())
            },
            // SAFETY: `new` requires that `data` is writable for the length of the range, which `contents` has.
            TransferRegion::Bytes(_) => unsafe { copy_bytes(contents.as_ptr(), self.data.as_ptr(), contents.len()) },
        }
    }
}

/// The unused high bits in the byte of a sub-byte type. They are arbitrary on the host, and must be 0 in a buffer.
fn count_padding_bits(dtype: DType) -> u32 {
    if dtype == DType::Bool { 0 } else { 8_u32.saturating_sub(dtype.bits()) }
}

/// Copies memory, on several threads if `len` is large.
///
/// # Safety
/// `source` is readable and `target` is writable for `len` bytes, and the two do not overlap.
pub unsafe fn copy_bytes(source: *const u8, target: *mut u8, len: usize) {
    // Copying this much takes tens of microseconds, which covers the cost of waking a thread.
    const MIN_CHUNK_BYTES: usize = 512 << 10;
    let pointers = LibraryArgs(&[source.cast_mut(), target]);
    ferro_system::pool::parallel_for_ranges(len, MIN_CHUNK_BYTES, &|range| {
        let [from, to] = [0, 1].map(|index| pointers.get::<u8>(index).wrapping_add(range.start));
        // SAFETY: the ranges are disjoint and within `0..len`, for which `source` and `target` are valid.
        unsafe { ptr::copy_nonoverlapping(from, to, range.len()) }
    });
}

/// Copies strided elements into a dense array of `shape`.
///
/// # Safety
/// Every element at `strides` from `source` is readable, and `target` is writable for the shape's size.
unsafe fn copy_to_dense(source: *const u8, strides: &[i64], shape: &BufferShape, target: *mut u8) {
    if shape.bytes() == 0 {
        return;
    }
    if shape.is_laid_out_by(strides) {
        // SAFETY: both arrays are dense, so they have the same `shape.bytes()` contiguous bytes.
        return unsafe { copy_bytes(source, target, shape.bytes()) };
    }
    let order = shape.layout().major_to_minor();
    let dims: Vec<usize> = order.iter().map(|&axis| shape.dims()[axis] as usize).collect();
    let strides: Vec<isize> = order.iter().map(|&axis| strides[axis] as isize).collect();
    // SAFETY: `dims` and `strides` address the same elements as `shape` does, in the target's axis order.
    unsafe { ferro_array::copy_from_host(source, target, shape.dtype().bytes(), &dims, &strides) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::BufferLayout;

    fn copy_strided(dtype: DType, layout: &str, start: usize, strides: [i64; 2]) -> Vec<u8> {
        let source: Vec<u8> = (0..64).collect();
        let shape = BufferShape::new(dtype, &[2, 3], Some(BufferLayout::parse(layout, 2).unwrap())).unwrap();
        let mut target = vec![MaybeUninit::uninit(); shape.bytes()];
        // SAFETY: every case stays inside `source`, and `copy_to` fills the target.
        unsafe {
            HostArray::new(source.as_ptr().add(start), &shape, strides[..].into(), None).copy_to(&mut target);
            target.assume_init_ref().to_vec()
        }
    }

    #[test]
    fn any_strides_are_gathered_into_the_layout() {
        assert_eq!(copy_strided(DType::U8, "{1,0}", 0, [3, 1]), [0, 1, 2, 3, 4, 5]);
        assert_eq!(copy_strided(DType::U8, "{0,1}", 0, [3, 1]), [0, 3, 1, 4, 2, 5]);
        assert_eq!(copy_strided(DType::U8, "{1,0}", 1, [0, 2]), [1, 3, 5, 1, 3, 5]);
        assert_eq!(copy_strided(DType::U8, "{1,0}", 5, [-3, -1]), [5, 4, 3, 2, 1, 0]);
        assert_eq!(copy_strided(DType::U16, "{1,0}", 1, [9, 3]), [1, 2, 4, 5, 7, 8, 10, 11, 13, 14, 16, 17]);
    }

    #[test]
    fn padding_bits_of_sub_byte_types_are_cleared() {
        assert_eq!(copy_strided(DType::I4, "{1,0}", 14, [3, 1]), [14, 15, 0, 1, 2, 3]);
    }
}
