//! Files of named arrays in Hugging Face's safetensors format.

use std::fmt::Display;
use std::fs::File;
use std::path::{Path, PathBuf};

use memmap2::Mmap;
use safetensors::tensor::{Metadata, TensorView};
use safetensors::{Dtype, SafeTensors as Parser};

use crate::{ArrayView, Code, DType, Error, Result, Shape};

const DTYPES: [(Dtype, DType); 17] = [
    (Dtype::BOOL, DType::Bool),
    (Dtype::I8, DType::I8),
    (Dtype::I16, DType::I16),
    (Dtype::I32, DType::I32),
    (Dtype::I64, DType::I64),
    (Dtype::U8, DType::U8),
    (Dtype::U16, DType::U16),
    (Dtype::U32, DType::U32),
    (Dtype::U64, DType::U64),
    (Dtype::F8_E4M3, DType::F8E4M3FN),
    (Dtype::F8_E5M2, DType::F8E5M2),
    (Dtype::F8_E8M0, DType::F8E8M0FNU),
    (Dtype::BF16, DType::BF16),
    (Dtype::F16, DType::F16),
    (Dtype::F32, DType::F32),
    (Dtype::F64, DType::F64),
    (Dtype::C64, DType::C64),
];

/// A safetensors file, mapped into memory, so that an upload is the only copy of each array.
pub struct SafeTensors {
    path: PathBuf,
    map: Mmap,
    data_start: usize,
    metadata: Metadata,
}

impl SafeTensors {
    /// Maps the file at `path` and checks its header. As with a shared library, nobody may write to it while it is open.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let file = File::open(path).map_err(|error| make_error(Code::NotFound, path, error))?;
        // SAFETY: the file does not change, as this function's documentation requires.
        let map = unsafe { Mmap::map(&file) }.map_err(|error| make_error(Code::InvalidArgument, path, error))?;
        let (header, metadata) = Parser::read_metadata(&map).map_err(|error| {
            make_error(Code::InvalidArgument, path, format_args!("not a valid safetensors file: {error}"))
        })?;
        Ok(Self { path: path.into(), map, data_start: size_of::<u64>() + header, metadata })
    }

    /// The names of its arrays, in the order in which they are stored.
    pub fn names(&self) -> Vec<String> {
        self.metadata.offset_keys()
    }

    /// The array of this name.
    pub fn get(&self, name: &str) -> Result<ArrayView<'_>> {
        let missing = || make_error(Code::NotFound, &self.path, format_args!("no array is named `{name}`"));
        let info = self.metadata.info(name).ok_or_else(missing)?;
        let Some(&(_, dtype)) = DTYPES.iter().find(|(file_dtype, _)| *file_dtype == info.dtype) else {
            let message = format!("`{name}` has the unsupported type {}", info.dtype);
            return Err(make_error(Code::Unimplemented, &self.path, message));
        };
        let (start, end) = info.data_offsets;
        ArrayView::from_bytes(&self.map[self.data_start..][start..end], Shape::new(dtype, &info.shape))
    }

    /// The contents of a file that holds these arrays.
    pub fn serialize<'a>(arrays: impl IntoIterator<Item = (&'a str, ArrayView<'a>)>) -> Result<Vec<u8>> {
        let convert = |(name, array): (&'a str, ArrayView<'a>)| {
            let Shape { dtype, dims } = array.shape().clone();
            let unsupported = || Error::new(Code::Unimplemented, format_args!("safetensors cannot hold {dtype}"));
            let &(dtype, _) = DTYPES.iter().find(|(_, pjrt_dtype)| *pjrt_dtype == dtype).ok_or_else(unsupported)?;
            Ok((name, TensorView::new(dtype, dims, array.bytes()).map_err(Error::invalid)?))
        };
        let views = arrays.into_iter().map(convert).collect::<Result<Vec<_>>>()?;
        safetensors::serialize(views, None).map_err(Error::invalid)
    }
}

fn make_error(code: Code, path: &Path, message: impl Display) -> Error {
    Error::new(code, format_args!("{}: {message}", path.display()))
}
