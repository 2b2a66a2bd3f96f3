//! NumPy's format for one array: a magic string, a header that is a Python dictionary, and the elements.
//!
//! Existing crates support only Rust's element types, and depend on a parser generator for three fixed keys.

use std::io::Read;

use anyhow::{Context, Result, bail, ensure};
use pjrt::{Array, DType, Shape};

const MAGIC: &[u8] = b"\x93NUMPY";
/// The elements start at a multiple of this.
const DATA_ALIGNMENT_BYTES: usize = 64;
/// NumPy saves JAX's bfloat16 as two opaque bytes.
const DTYPE_CODES: [(&str, DType); 15] = [
    ("b1", DType::Bool),
    ("i1", DType::I8),
    ("i2", DType::I16),
    ("i4", DType::I32),
    ("i8", DType::I64),
    ("u1", DType::U8),
    ("u2", DType::U16),
    ("u4", DType::U32),
    ("u8", DType::U64),
    ("V2", DType::BF16),
    ("f2", DType::F16),
    ("f4", DType::F32),
    ("f8", DType::F64),
    ("c8", DType::C64),
    ("c16", DType::C128),
];

/// `len` is the size of the file.
pub fn read_array(file: impl Read, len: u64) -> Result<Array> {
    let mut file = file.take(len);
    let header = read_header(&mut file).context("it is not a .npy file, or is cut short")?;
    let header: String = String::from_utf8_lossy(&header).replace('"', "'").split_whitespace().collect();
    let field = |key: &str, open: &str, close: &[char]| {
        let value = header.split_once(&format!("'{key}':{open}")).and_then(|(_, rest)| rest.split_once(close));
        value.map(|(value, _)| value).with_context(|| format!("its header has no plain `{key}`"))
    };
    let description = field("descr", "'", &['\''])?;
    let Some(&(_, dtype)) =
        DTYPE_CODES.iter().find(|(code, _)| *code == description.trim_start_matches(['<', '>', '|', '=']))
    else {
        bail!("its element type `{description}` is not supported");
    };
    let dims = field("shape", "(", &[')'])?.split_terminator(',').map(str::parse).collect::<Result<Vec<_>, _>>();
    let shape = Shape::new(dtype, &dims.context("its shape is malformed")?);
    let data_bytes = file.limit();
    ensure!(data_bytes == shape.bytes() as u64, "{shape} has {} bytes, but the file holds {data_bytes}", shape.bytes());
    let is_transposed = match field("fortran_order", "", &[',', '}'])? {
        "False" => false,
        "True" => true,
        other => bail!("its `fortran_order` is `{other}`"),
    };

    let stored = Array::from_fn(shape.clone(), |data| {
        file.read_exact(data)?;
        if description.starts_with('>') {
            let component_bytes = if dtype.is_complex() { dtype.bytes() / 2 } else { dtype.bytes() };
            data.chunks_exact_mut(component_bytes).for_each(<[u8]>::reverse);
        }
        anyhow::Ok(())
    })?;
    // An archive compares its checksum on reaching the end.
    ensure!(file.into_inner().read(&mut [0])? == 0, "it is longer than its stated size");
    if !is_transposed || shape.dims.len() < 2 || data_bytes == 0 {
        return Ok(stored);
    }
    let transpose = match dtype.bytes() {
        1 => to_row_major::<1>,
        2 => to_row_major::<2>,
        4 => to_row_major::<4>,
        8 => to_row_major::<8>,
        _ => to_row_major::<16>,
    };
    Array::from_fn(shape.clone(), |data| {
        transpose(stored.bytes(), data, &shape.dims);
        Ok(())
    })
}

/// Encodes the magic string, the version and the header.
pub fn encode_header(array: &Array) -> Result<Vec<u8>> {
    let Shape { dtype, dims } = array.shape();
    let (code, _) = DTYPE_CODES
        .iter()
        .find(|(_, candidate)| candidate == dtype)
        .with_context(|| format!("NumPy has no {dtype}"))?;
    // Some readers in C++ take the type and the tuple only as NumPy spells them.
    let order = if dtype.bytes() == 1 { '|' } else { '<' };
    let dims =
        dims.iter().map(usize::to_string).collect::<Vec<_>>().join(", ") + if dims.len() == 1 { "," } else { "" };
    let header = format!("{{'descr': '{order}{code}', 'fortran_order': False, 'shape': ({dims}), }}");
    let start = MAGIC.len() + 4;
    let width = (start + header.len() + 1).next_multiple_of(DATA_ALIGNMENT_BYTES) - start - 1;
    let header = format!("{header:width$}\n");
    Ok([MAGIC, &[1, 0], &u16::try_from(header.len())?.to_le_bytes(), header.as_bytes()].concat())
}

fn read_header(file: &mut impl Read) -> Option<Vec<u8>> {
    let mut next = |len: usize| {
        let mut bytes = Vec::new();
        (file.by_ref().take(len as u64).read_to_end(&mut bytes).ok()? == len).then_some(bytes)
    };
    let len = match *next(MAGIC.len() + 2)?.strip_prefix(MAGIC)? {
        [1, _] => u16::from_le_bytes(next(2)?.try_into().ok()?).into(),
        [2 | 3, _] => u32::from_le_bytes(next(4)?.try_into().ok()?) as usize,
        _ => return None,
    };
    next(len)
}

/// In Fortran's order, which NumPy uses to save a transposed array, the first axis varies fastest.
fn to_row_major<const SIZE: usize>(source: &[u8], target: &mut [u8], dims: &[usize]) {
    /// The rows of one cache block, so that each source cache line is read once.
    const BLOCK_ROWS: usize = 16;
    let (source, target) = (source.as_chunks::<SIZE>().0, target.as_chunks_mut::<SIZE>().0);
    let (rows, middle, columns) = (dims[0], &dims[1..dims.len() - 1], dims[dims.len() - 1]);
    let planes: usize = middle.iter().product();
    for plane in 0..planes {
        let step = |(rest, reversed_index), &dim: &usize| (rest / dim, reversed_index * dim + rest % dim);
        let (_, reversed_index): (usize, usize) = middle.iter().rev().fold((plane, 0), step);
        for first in (0..rows).step_by(BLOCK_ROWS) {
            for column in 0..columns {
                for row in first..rows.min(first + BLOCK_ROWS) {
                    target[(row * planes + plane) * columns + column] =
                        source[(column * planes + reversed_index) * rows + row];
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn fortran_order_reverses_all_axes() {
        let (dims, mut target) = ([17, 2, 3, 2], [0; 204]);
        super::to_row_major::<1>(&Vec::from_iter(0..204), &mut target, &dims);
        let expected = |index: usize| (index / 12 + 17 * (index / 6 % 2 + 2 * (index / 2 % 3 + 3 * (index % 2)))) as u8;
        assert_eq!(target, std::array::from_fn(expected));
    }
}
