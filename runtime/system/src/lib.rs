//! The calling convention of library kernels, and the services that they share with the rest of the runtime: the one
//! thread pool, scratch memory, the release of idle memory, and fallible allocation.

use std::ops::Range;

pub mod idle;
pub mod memory;
pub mod pool;
pub mod scratch;

/// The address of each input of a library kernel and then of each output. Arrays are aligned to their elements, and no
/// output overlaps an input.
#[derive(Clone, Copy)]
pub struct LibraryArgs<'a>(pub &'a [*mut u8]);

// SAFETY: `LibraryArgs` never dereferences its pointers, and doing so is `unsafe` in the code that uses them.
unsafe impl Send for LibraryArgs<'_> {}
// SAFETY: the slice is immutable, and `LibraryArgs` never dereferences its pointers.
unsafe impl Sync for LibraryArgs<'_> {}

impl LibraryArgs<'_> {
    pub fn get<T>(self, index: usize) -> *mut T {
        self.0[index].cast()
    }
}

/// A precompiled kernel for fixed types and shapes. Its results depend only on its inputs, never on which threads ran
/// it.
pub trait LibraryKernel: Send + Sync {
    /// Computes all of the outputs, on the thread pool if that is profitable.
    ///
    /// # Safety
    /// `args` point to arrays of the planned types, which nothing else writes during the call.
    unsafe fn run(&self, args: LibraryArgs<'_>);

    /// The same kernel as independent rows, if it can be partitioned by rows.
    fn as_row_kernel(&self) -> Option<&dyn RowKernel> {
        None
    }
}

/// A kernel that a tiled fusion may interleave with adjacent steps, a block of rows at a time, while the data are in
/// cache.
///
/// The plan has the number of rows. Row `r` writes the `r`th equal partition of each output.
pub trait RowKernel: Sync {
    /// Computes `rows` on this thread, with results bit-identical to those of [`LibraryKernel::run`].
    ///
    /// # Safety
    /// As for [`LibraryKernel::run`], but only the elements that `rows` read and write need be valid. The base
    /// addresses may be outside any allocation, so they are offset with wrapping arithmetic.
    unsafe fn run_rows(&self, args: LibraryArgs<'_>, rows: Range<usize>);
}
