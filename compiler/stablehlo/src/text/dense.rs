//! Parses numbers and arrays of them.

use ferro_ir::{Class, DType, Type};
use rustc_hash::FxHashMap;

use super::{Parser, Scanner};
use crate::error::Result;
use crate::tree::{Attr, AttrId, TypeId, TypeNode, unpack_booleans};

/// A `dense_resource` that has no data yet.
pub struct PendingResource<'a> {
    /// The scanner at the resource name.
    start: Scanner<'a>,
    id: AttrId,
    ty: Type,
}

/// Maps each name in the file metadata to a scanner at its string.
pub type ResourceBlobs<'a> = FxHashMap<&'a str, Scanner<'a>>;

impl<'a> Parser<'a> {
    /// A number, followed by its type if `may_have_type` and there is one.
    pub fn parse_scalar(&mut self, may_have_type: bool) -> Result<AttrId> {
        let mut start = self.scanner;
        let dtype = if self.scanner.eat_word("true") || self.scanner.eat_word("false") {
            DType::Bool
        } else {
            let is_float = self.scanner.read_number()?.contains('.');
            match may_have_type && self.scanner.eat(":") {
                true => self.parse_element_type()?,
                false if is_float => DType::F64,
                false => DType::I64,
            }
        };
        let bits = parse_scalar_bits(&mut start, dtype)?;
        Ok(self.add_attr(Attr::Scalar { dtype, bits }))
    }

    /// `dense<...> : tensor<...>` or `dense_resource<name> : tensor<...>`.
    pub fn parse_elements(&mut self) -> Result<(AttrId, TypeId)> {
        let is_resource = self.scanner.read_word()? == "dense_resource";
        // The type determines how to parse the elements, but follows them.
        let mut data = self.scanner;
        data.expect("<")?;
        self.scanner.skip_token_tree()?;
        self.scanner.expect(":")?;
        let (type_start, type_id) = (self.scanner, self.parse_type()?);
        let ty = match &self.tree.types[type_id.0 as usize] {
            TypeNode::Array(ty) if ty.dtype != DType::Token => ty.clone(),
            _ => return Err(type_start.expected_error("a tensor type")),
        };
        if is_resource {
            let id = self.add_attr(Attr::Keyword("dense_resource"));
            self.pending_resources.push(PendingResource { start: data, id, ty });
            return Ok((id, type_id));
        }
        let start = data;
        let mut bytes = Vec::new();
        match data.peek() {
            Some(b'"') => bytes = unpack_booleans(&ty, parse_hex_bytes(&mut data)?.into()).into_owned(),
            Some(b'[') => parse_nested_list(&mut data, ty.dtype, &ty.shape, &mut bytes)?,
            Some(b'>') => {}
            _ => parse_element(&mut data, ty.dtype, &mut bytes)?,
        }
        data.expect(">")?;
        Ok((self.add_attr(make_dense_attr(&start, ty, bytes)?), type_id))
    }

    /// `array<i64: 1, 2>`.
    pub fn parse_dense_array(&mut self) -> Result<AttrId> {
        self.scanner.read_word()?;
        self.scanner.expect("<")?;
        let (dtype, mut bytes) = (self.parse_element_type()?, Vec::new());
        if self.scanner.eat(":") {
            self.parse_comma_separated(|parser| parse_element(&mut parser.scanner, dtype, &mut bytes))?;
        }
        self.scanner.expect(">")?;
        let ty = Type::new(dtype, &[bytes.len() / dtype.bytes()]);
        Ok(self.add_attr(Attr::Dense { ty, bytes: bytes.into() }))
    }

    pub fn add_integers(&mut self, integers: impl IntoIterator<Item = i64>) -> AttrId {
        self.add_attr(Attr::from_integers(integers))
    }

    pub fn add_integer(&mut self, integer: i64) -> AttrId {
        self.add_attr(Attr::Scalar { dtype: DType::I64, bits: integer as u64 })
    }

    /// `{-# dialect_resources: { builtin: { name: "0x..." } } #-}`.
    pub fn parse_file_metadata(&mut self, blobs: &mut ResourceBlobs<'a>) -> Result<()> {
        self.parse_list("{-#", "#-}", |parser| parser.parse_metadata_entry(blobs)).map(drop)
    }

    pub fn resolve_resources(&mut self, blobs: &ResourceBlobs<'a>) -> Result<()> {
        /// A blob starts with its alignment, as a u32.
        const HEADER_BYTES: usize = 4;
        for PendingResource { start, id, ty } in std::mem::take(&mut self.pending_resources) {
            let name = { start }.read_key()?;
            let blob = blobs.get(name).ok_or_else(|| {
                start.syntax_error(format_args!(
                    "the data of the constant `{name}` were left out when the text was printed"
                ))
            })?;
            let mut bytes = parse_hex_bytes(&mut { *blob })?;
            bytes.drain(..HEADER_BYTES.min(bytes.len()));
            self.tree.attrs[id.0 as usize] = make_dense_attr(&start, ty, bytes)?;
        }
        Ok(())
    }

    fn parse_metadata_entry(&mut self, blobs: &mut ResourceBlobs<'a>) -> Result<()> {
        let name = self.scanner.read_key()?;
        self.scanner.expect(":")?;
        if self.scanner.is_at("{") {
            return self.parse_nested(|parser| {
                parser.parse_list("{", "}", |parser| parser.parse_metadata_entry(blobs)).map(drop)
            });
        }
        blobs.insert(name, self.scanner);
        self.scanner.skip_token_tree().map(drop)
    }
}

/// Checks that `bytes` holds all elements of `ty`, or one for a splat.
fn make_dense_attr<'a>(start: &Scanner, ty: Type, bytes: Vec<u8>) -> Result<Attr<'a>> {
    if bytes.len() != ty.bytes() && bytes.len() != ty.dtype.bytes() {
        return Err(start.syntax_error(format_args!("{} bytes do not make a {ty}", bytes.len())));
    }
    Ok(Attr::Dense { ty, bytes: bytes.into() })
}

fn parse_hex_bytes(scanner: &mut Scanner) -> Result<Vec<u8>> {
    let start = *scanner;
    let bytes = Some(scanner.read_string()?).filter(|text| text.starts_with("0x")).map(const_hex::decode);
    bytes.and_then(Result::ok).ok_or_else(|| start.syntax_error("expected `0x` and pairs of hexadecimal digits"))
}

/// Nested lists. The recursion is as deep as the rank.
fn parse_nested_list(scanner: &mut Scanner, dtype: DType, shape: &[usize], bytes: &mut Vec<u8>) -> Result<()> {
    let Some((&extent, inner)) = shape.split_first() else { return parse_element(scanner, dtype, bytes) };
    let (start, mut count) = (*scanner, 0);
    scanner.expect("[")?;
    while scanner.has_next_item(count == 0, "]")? {
        parse_nested_list(scanner, dtype, inner, bytes)?;
        count += 1;
    }
    if count != extent {
        return Err(
            start.syntax_error(format_args!("the type asks for {extent} items in this list, which has {count}"))
        );
    }
    Ok(())
}

fn parse_element(scanner: &mut Scanner, dtype: DType, bytes: &mut Vec<u8>) -> Result<()> {
    if dtype.is_complex() {
        for token in ["(", ","] {
            scanner.expect(token)?;
            parse_element(scanner, dtype.real(), bytes)?;
        }
        return scanner.expect(")");
    }
    bytes.extend_from_slice(&parse_scalar_bits(scanner, dtype)?.to_le_bytes()[..dtype.bytes()]);
    Ok(())
}

/// The bits of a boolean, an integer or a float. A hexadecimal number gives the bits of a float, not its value.
fn parse_scalar_bits(scanner: &mut Scanner, dtype: DType) -> Result<u64> {
    let start = *scanner;
    let text = match scanner.peek_word() {
        "true" | "false" if dtype == DType::Bool => return Ok(u64::from(scanner.read_word()? == "true")),
        _ => scanner.read_number()?,
    };
    let (sign, digits) = text.strip_prefix('-').map_or((1, text), |digits| (-1, digits));
    let magnitude = match (digits.strip_prefix("0x"), dtype.float_format()) {
        _ if dtype.is_complex() || !digits.starts_with(|first: char| first.is_ascii_digit()) => None,
        (None, Some(format)) if let Ok(value) = text.parse() => return Ok(format.encode(value)),
        (None, _) => digits.parse().ok(),
        (Some(digits), _) => u64::from_str_radix(digits, 16).ok(),
    };
    // A signless integer may be written as signed or as unsigned.
    let end = 1_i128 << dtype.bits().min(u64::BITS);
    let min_value = if matches!(dtype.class(), Class::Signed | Class::Bool) { -end / 2 } else { 0 };
    let value =
        magnitude.map(|magnitude| sign * i128::from(magnitude)).filter(|value| (min_value..end).contains(value));
    let value = value.ok_or_else(|| start.expected_error(format_args!("a number of the type {dtype}")))?;
    Ok((value & (end - 1)) as u64)
}
