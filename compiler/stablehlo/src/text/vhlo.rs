//! Parses the types, attributes and functions of VHLO, the versioned dialect of portable artifacts.
//!
//! Its other ops have only the generic form.

use ferro_ir::{DType, Type};

use super::Parser;
use crate::error::Result;
use crate::tree::{Attr, AttrId, Quantization, TreeOp, TypeId, TypeNode};

/// The suffixes of the cases of `api_version`, in the order of their codes.
pub const API_VERSIONS: &[&str] =
    &["UNSPECIFIED", "ORIGINAL", "STATUS_RETURNING", "STATUS_RETURNING_UNIFIED", "TYPED_FFI"];

impl<'a> Parser<'a> {
    /// What follows `!vhlo.` and `kind`, which has no version suffix.
    pub fn parse_vhlo_type(&mut self, kind: &str) -> Result<TypeId> {
        let node = match kind {
            "tensor" => return self.parse_tensor_parameters(self.scanner),
            "token" => return Ok(self.intern_array_type(Type::scalar(DType::Token))),
            "func" => return self.parse_wrapped(Self::parse_type),
            "quant" => {
                return self
                    .parse_wrapped(Self::parse_vhlo_quantization)
                    .map(|element| self.add_quantized_type(element));
            }
            "tuple" => TypeNode::Tuple(self.parse_list("<", ">", Self::parse_type)?),
            "complex" => match self.parse_wrapped(Self::parse_element_type)? {
                DType::F32 => TypeNode::Element(DType::C64),
                DType::F64 => TypeNode::Element(DType::C128),
                _ => TypeNode::Unsupported("this element type"),
            },
            "none" => TypeNode::None,
            "tf31" | "tf32" => TypeNode::Tf32,
            "bool" => TypeNode::Element(DType::Bool),
            "index" => TypeNode::Element(DType::I64),
            _ if let Some(dtype) = DType::from_name(kind) => TypeNode::Element(dtype),
            _ => self.skip_unsupported_type()?,
        };
        Ok(self.add_type(node))
    }

    /// `storage:expressed, scale:zero_point, min:max, flags`.
    fn parse_vhlo_quantization(&mut self) -> Result<Quantization> {
        let (start, integer) = (self.scanner, self.parse_element_type()?);
        self.scanner.expect(":")?;
        let expressed = self.parse_element_type()?;
        self.scanner.expect(",")?;
        let (scale, zero_point) = self.parse_scale_and_zero_point()?;
        let mut integers = [0; 3];
        for (integer, separator) in integers.iter_mut().zip([",", ":", ","]) {
            self.scanner.expect(separator)?;
            *integer = self.scanner.read_integer()?;
        }
        let [min, max, flags] = integers;
        let (storage, _) = Quantization::find_storage(flags & 1 != 0, integer.bits())
            .ok_or_else(|| start.unsupported_error(format_args!("the quantized storage type `{integer}`")))?;
        Ok(Quantization {
            storage,
            range: [min, max],
            expressed,
            axis: None,
            scales: vec![scale],
            zero_points: vec![zero_point],
        })
    }

    /// What follows `#vhlo.` and `kind`, which has no version suffix.
    pub fn parse_vhlo_attr(&mut self, kind: &str) -> Result<AttrId> {
        match kind {
            "array" | "bool" | "float" | "integer" | "string" | "tensor" | "type" => {
                self.parse_wrapped(Self::parse_attr)
            }
            "dict" => self.parse_wrapped(|parser| {
                let entries = parser.parse_list("{", "}", |parser| {
                    let key = parser.parse_attr()?;
                    parser.scanner.expect("=")?;
                    Ok((key, parser.parse_attr()?))
                })?;
                Ok(parser.add_attr(Attr::Dictionary(entries)))
            }),
            "" => self.parse_wrapped(|parser| {
                parser.scanner.read_word()?;
                let case = parser.scanner.read_word()?;
                let code = API_VERSIONS.iter().position(|&suffix| case.strip_prefix("API_VERSION_") == Some(suffix));
                Ok(match code {
                    Some(code) => parser.add_integer(code as i64),
                    None => parser.add_attr(Attr::Keyword(case)),
                })
            }),
            _ => self.parse_record(kind)?.map_or_else(|| self.parse_opaque_attr("vhlo"), Ok),
        }
    }

    /// The attributes of a function, which follow its body. They take precedence over those of its header.
    pub fn parse_trailing_attributes(&mut self, op: &mut TreeOp<'a>) -> Result<()> {
        let header = std::mem::take(&mut op.properties);
        if !self.scanner.is_at("{-#") {
            self.parse_op_attributes(&mut op.properties)?;
        }
        op.properties.extend(header);
        Ok(())
    }
}
