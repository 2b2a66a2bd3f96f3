//! Views of arrays as rows along their last axis.

use std::ops::Range;

use ferro_ir::Type;
use ferro_system::{LibraryArgs, pool};

/// Short rows are processed together, in blocks of about this many elements, which stay in L1.
const BLOCK_ELEMENTS: usize = 2048;

#[derive(Clone, Copy)]
pub(crate) struct RowShape {
    pub count: usize,
    pub len: usize,
}

impl RowShape {
    pub fn from_type(ty: &Type) -> Self {
        match ty.shape.split_last() {
            Some((&len, leading)) => Self { count: leading.iter().product(), len },
            None => Self { count: 1, len: 1 },
        }
    }

    /// The number of rows in a block.
    pub fn get_block_rows(self) -> usize {
        (BLOCK_ELEMENTS / self.len.max(1)).max(1)
    }

    /// Splits `rows` into blocks. There are none if `len` is 0.
    pub fn split_into_blocks(self, rows: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        let (block_rows, end) = (self.get_block_rows(), if self.len == 0 { 0 } else { rows.end });
        (rows.start..end).step_by(block_rows).map(move |start| start..end.min(start + block_rows))
    }

    /// Runs `task` on the thread pool, on ranges of rows of at least `min_task_elements` elements.
    pub fn run_in_parallel(self, min_task_elements: usize, task: &(dyn Fn(Range<usize>) + Sync)) {
        pool::parallel_for_ranges(self.count, min_task_elements.div_ceil(self.len.max(1)), task);
    }

    /// The elements in `rows` of the input at `arg_index`.
    ///
    /// # Safety
    /// Those rows of the argument exist, hold `T`s, and are not written while the slice lives.
    pub unsafe fn get_input<'a, T>(self, args: LibraryArgs<'a>, arg_index: usize, rows: &Range<usize>) -> &'a [T] {
        let start = args.get::<T>(arg_index).wrapping_add(rows.start * self.len);
        // SAFETY: the caller guarantees that `rows` of the argument are valid and not aliased mutably.
        unsafe { std::slice::from_raw_parts(start, rows.len() * self.len) }
    }

    /// The elements in `rows` of the output at `arg_index`.
    ///
    /// # Safety
    /// Those rows of the argument exist, hold `T`s, and are used by nothing else while the slice lives.
    pub unsafe fn get_output<'a, T>(self, args: LibraryArgs<'a>, arg_index: usize, rows: &Range<usize>) -> &'a mut [T] {
        let start = args.get::<T>(arg_index).wrapping_add(rows.start * self.len);
        // SAFETY: the caller guarantees that `rows` of the argument are valid and not aliased mutably.
        unsafe { std::slice::from_raw_parts_mut(start, rows.len() * self.len) }
    }
}
