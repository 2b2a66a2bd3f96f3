//! Arrays in the host's memory: dense, in row-major order.

use std::alloc::{self, Layout};
use std::{fmt, slice};

use crate::{Code, DType, Element, Error, Result, Shape};

/// An array that borrows its elements, which need not be aligned.
#[derive(Clone)]
pub struct ArrayView<'a> {
    shape: Shape,
    bytes: &'a [u8],
}

impl<'a> ArrayView<'a> {
    /// Views `elements` as an array with axes of the lengths `dims`.
    pub fn new<T: Element>(elements: &'a [T], dims: &[usize]) -> Result<Self> {
        let shape = Shape::new(T::DTYPE, dims);
        if elements.len() != shape.element_count() {
            let (expected, actual) = (shape.element_count(), elements.len());
            return Err(Error::invalid(format_args!("{shape} has {expected} elements, but {actual} were given")));
        }
        // SAFETY: elements have no padding.
        Self::from_bytes(unsafe { slice::from_raw_parts(elements.as_ptr().cast(), size_of_val(elements)) }, shape)
    }

    /// Views `bytes`, in this machine's byte order, as an array of `shape`.
    pub fn from_bytes(bytes: &'a [u8], shape: Shape) -> Result<Self> {
        if bytes.len() != shape.bytes() {
            let (expected, actual) = (shape.bytes(), bytes.len());
            return Err(Error::invalid(format_args!("{shape} has {expected} bytes, but {actual} were given")));
        }
        if shape.dtype == DType::Bool && bytes.iter().any(|&byte| byte > 1) {
            return Err(Error::invalid("a boolean is neither 0 nor 1"));
        }
        Ok(Self { shape, bytes })
    }

    /// The element type and dimensions.
    pub fn shape(&self) -> &Shape {
        &self.shape
    }

    /// The bytes of the elements.
    pub fn bytes(&self) -> &'a [u8] {
        self.bytes
    }

    pub(crate) fn to_literal(&self) -> ferro_ir::Literal {
        let mask = u8::MAX >> 8_u32.saturating_sub(self.shape.dtype.to_ir().bits());
        ferro_ir::Literal { ty: self.shape.to_ir(), bytes: self.bytes.iter().map(|byte| byte & mask).collect() }
    }

    /// Makes a copy that owns its elements.
    pub fn to_array(&self) -> Result<Array> {
        let mut array = Array::zeros(self.shape.clone())?;
        array.bytes_mut().copy_from_slice(self.bytes);
        Ok(array)
    }
}

/// An array that owns its elements, whose type is known at run time.
#[derive(Clone, PartialEq, Eq)]
pub struct Array {
    shape: Shape,
    /// Aligned for every element type.
    words: Vec<u64>,
}

impl Array {
    /// Copies `elements` into an array with axes of the lengths `dims`.
    pub fn new<T: Element>(elements: &[T], dims: &[usize]) -> Result<Self> {
        ArrayView::new(elements, dims)?.to_array()
    }

    /// An array with no axes.
    pub fn scalar<T: Element>(value: T) -> Self {
        Self::new(&[value], &[]).expect("a scalar has one element")
    }

    /// An array whose bits are all zero.
    pub fn zeros(shape: Shape) -> Result<Self> {
        let words = allocate_zeros(shape.bytes().div_ceil(size_of::<u64>()), &shape)?;
        Ok(Self { shape, words })
    }

    /// An array whose bytes, in this machine's byte order, `fill` writes over zeros.
    pub fn from_fn<E: From<Error>>(shape: Shape, fill: impl FnOnce(&mut [u8]) -> Result<(), E>) -> Result<Self, E> {
        let mut array = Self::zeros(shape)?;
        fill(array.bytes_mut())?;
        ArrayView::from_bytes(array.bytes(), array.shape.clone())?;
        Ok(array)
    }

    /// The element type and dimensions.
    pub fn shape(&self) -> &Shape {
        &self.shape
    }

    /// Borrows the array as a view.
    pub fn view(&self) -> ArrayView<'_> {
        ArrayView { shape: self.shape.clone(), bytes: self.bytes() }
    }

    /// The bytes of the elements.
    pub fn bytes(&self) -> &[u8] {
        // SAFETY: `words` has at least `shape.bytes()` bytes.
        unsafe { slice::from_raw_parts(self.words.as_ptr().cast(), self.shape.bytes()) }
    }

    /// Its elements, or an error if they are not of type `T`.
    pub fn as_slice<T: Element>(&self) -> Result<&[T]> {
        if T::DTYPE != self.shape.dtype {
            return Err(Error::invalid(format_args!("cannot read {} as elements of {}", self.shape, T::DTYPE)));
        }
        // SAFETY: the words are aligned for any element, and booleans are made 0 or 1 wherever bytes come in.
        Ok(unsafe { slice::from_raw_parts(self.words.as_ptr().cast(), self.shape.element_count()) })
    }

    pub(crate) fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: `words` has at least `shape.bytes()` bytes, and is borrowed mutably.
        unsafe { slice::from_raw_parts_mut(self.words.as_mut_ptr().cast(), self.shape.bytes()) }
    }
}

/// Allocates `len` zero elements for an array of `shape`, without touching the pages.
pub(crate) fn allocate_zeros<T: Element>(len: usize, shape: &Shape) -> Result<Vec<T>> {
    const HUGE_PAGE_BYTES: usize = 2 << 20;
    if len == 0 {
        return Ok(Vec::new());
    }
    let exhausted = || Error::new(Code::ResourceExhausted, format_args!("no memory for an array of {shape}"));
    let layout = Layout::array::<T>(len).map_err(|_| exhausted())?;
    // SAFETY: the layout is that of such a vector and is not empty, zeros are valid elements, and advice changes no bytes.
    unsafe {
        let start = std::ptr::NonNull::new(alloc::alloc_zeroed(layout)).ok_or_else(exhausted)?.as_ptr();
        // Faults on small pages would cost several times as much as the copy that follows.
        #[cfg(target_os = "linux")]
        if layout.size() >= 2 * HUGE_PAGE_BYTES {
            let offset = start.align_offset(HUGE_PAGE_BYTES);
            libc::madvise(start.add(offset).cast(), layout.size() - offset, libc::MADV_HUGEPAGE);
        }
        Ok(Vec::from_raw_parts(start.cast(), len, len))
    }
}

impl<'a> From<&'a Array> for ArrayView<'a> {
    fn from(array: &'a Array) -> Self {
        array.view()
    }
}

impl fmt::Debug for Array {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Array({})", self.shape)
    }
}

impl fmt::Debug for ArrayView<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ArrayView({})", self.shape)
    }
}
