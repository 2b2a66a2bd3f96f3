//! Parses types.

use ferro_ir::{DType, Type};
use smallvec::SmallVec;

use super::{Parser, Scanner};
use crate::error::Result;
use crate::tree::{Quantization, TypeId, TypeNode};

/// The types after the colon of an op.
pub struct OpSignature {
    pub inputs: Vec<TypeId>,
    /// What follows the arrow, if there is one.
    pub outputs: Option<Vec<TypeId>>,
}

impl Parser<'_> {
    pub fn parse_type(&mut self) -> Result<TypeId> {
        self.parse_nested(|parser| {
            let node = match parser.scanner.peek_word() {
                "tensor" => return parser.parse_tensor_type(),
                "tuple" => {
                    parser.scanner.read_word()?;
                    TypeNode::Tuple(parser.parse_list("<", ">", Self::parse_type)?)
                }
                "" if parser.scanner.is_at("(") => {
                    let results =
                        parser.parse_signature()?.outputs.ok_or_else(|| parser.scanner.expected_error("`->`"))?;
                    TypeNode::Function { results }
                }
                "" if parser.scanner.is_at("!") => return parser.parse_named_type(),
                "" => return Err(parser.scanner.expected_error("a type")),
                "tf32" => parser.scanner.read_word().map(|_| TypeNode::Tf32)?,
                "none" | "memref" | "vector" => {
                    parser.scanner.read_word()?;
                    parser.skip_unsupported_type()?
                }
                _ => TypeNode::Element(parser.parse_element_type()?),
            };
            Ok(parser.add_type(node))
        })
    }

    /// `(A, B) -> (C, D)`, in which either pair of parentheses may be missing, and so may the arrow with the outputs.
    pub fn parse_signature(&mut self) -> Result<OpSignature> {
        let inputs = if self.scanner.is_at("(") {
            self.parse_list("(", ")", Self::parse_type)?
        } else {
            self.parse_comma_separated(Self::parse_type)?
        };
        let outputs = match self.scanner.eat("->") {
            true if self.scanner.is_at("(") => Some(self.parse_list("(", ")", Self::parse_type)?),
            true => Some(vec![self.parse_type()?]),
            false => None,
        };
        Ok(OpSignature { inputs, outputs })
    }

    pub fn intern_array_type(&mut self, ty: Type) -> TypeId {
        if let Some(&existing) = self.array_types.get(&ty) {
            return existing;
        }
        let id = self.add_type(TypeNode::Array(ty.clone()));
        self.array_types.insert(ty, id);
        id
    }

    pub fn parse_element_type(&mut self) -> Result<DType> {
        let start = self.scanner;
        if start.is_at("!quant.") {
            return Err(start.unsupported_error("a quantized type outside a tensor"));
        }
        if start.is_at("!") {
            let id = self.parse_type()?;
            let &TypeNode::Element(dtype) = self.tree.ty(id) else {
                return Err(start.unsupported_error("this element type"));
            };
            return Ok(dtype);
        }
        let dtype = match self.scanner.read_word().map_err(|_| start.expected_error("an element type"))? {
            "index" => Some(DType::I64),
            "complex" => match self.parse_list("<", ">", |parser| parser.scanner.read_word())?[..] {
                ["f32"] => Some(DType::C64),
                ["f64"] => Some(DType::C128),
                _ => None,
            },
            "token" => None,
            name => DType::from_name(name.strip_prefix('s').filter(|name| name.starts_with('i')).unwrap_or(name)),
        };
        dtype.ok_or_else(|| {
            start.unsupported_error(format_args!("the element type `{}`", self.scanner.text_since(&start)))
        })
    }

    fn parse_tensor_type(&mut self) -> Result<TypeId> {
        let start = self.scanner;
        self.scanner.read_word()?;
        self.parse_tensor_parameters(start)
    }

    /// The part in angle brackets of the tensor type at `start`.
    pub fn parse_tensor_parameters(&mut self, start: Scanner) -> Result<TypeId> {
        self.scanner.expect("<")?;
        let mut extents = SmallVec::<[i64; 8]>::new();
        while let Some(next @ (b'0'..=b'9' | b'?' | b'*')) = self.scanner.peek() {
            if next == b'*' {
                return Err(start.unsupported_error("unranked tensors"));
            }
            extents.push(if self.scanner.eat("?") { -1 } else { self.scanner.read_integer()? });
            self.scanner.expect("x")?;
        }
        let (dtype, quantization) = match self.scanner.is_at("!").then(|| self.parse_type()).transpose()? {
            None => (self.parse_element_type()?, None),
            Some(id) => match (self.tree.ty(id), self.tree.quantizations.get(&id)) {
                (TypeNode::Unsupported(_), Some(element)) => (element.storage, Some(element.clone())),
                (&TypeNode::Element(dtype), _) => (dtype, None),
                _ => return Err(start.unsupported_error("this element type")),
            },
        };
        // The encoding bounds the dynamic axes, and says nothing of a static shape.
        if self.scanner.eat(",") {
            self.parse_attr()?;
        }
        self.scanner.expect(">")?;
        let node = match extents.iter().map(|&extent| usize::try_from(extent)).collect() {
            Ok(shape) => {
                let ty = Type { dtype, shape };
                ty.validate().map_err(|message| start.syntax_error(message))?;
                if quantization.is_none() {
                    return Ok(self.intern_array_type(ty));
                }
                TypeNode::Array(ty)
            }
            Err(_) => TypeNode::array(dtype, &extents),
        };
        let id = self.add_type(node);
        self.tree.quantizations.extend(quantization.map(|quantization| (id, quantization)));
        Ok(id)
    }

    /// `<i8<-127:127>:f32, 0.5:3>`, or `<i8:f32:1, {0.5:3, 0.25}>` with parameters for each index along an axis.
    fn parse_quantization(&mut self) -> Result<Quantization> {
        self.scanner.expect("<")?;
        let start = self.scanner;
        let name = self.scanner.read_word()?;
        let bits = name.trim_start_matches(['s', 'u', 'i']).parse().ok();
        let (storage, mut range) = (bits.and_then(|bits| Quantization::find_storage(!name.starts_with('u'), bits)))
            .ok_or_else(|| start.unsupported_error(format_args!("the quantized storage type `{name}`")))?;
        if self.scanner.eat("<") {
            for (bound, delimiter) in range.iter_mut().zip([":", ">"]) {
                *bound = self.scanner.read_integer()?;
                self.scanner.expect(delimiter)?;
            }
        }
        self.scanner.expect(":")?;
        let expressed = self.parse_element_type()?;
        let axis = self.scanner.eat(":").then(|| self.scanner.read_integer()).transpose()?.map(|axis| axis as usize);
        self.scanner.expect(",")?;
        let pairs = match axis {
            Some(_) => self.parse_list("{", "}", Self::parse_scale_and_zero_point)?,
            None => vec![self.parse_scale_and_zero_point()?],
        };
        self.scanner.expect(">")?;
        let (scales, zero_points) = pairs.into_iter().unzip();
        Ok(Quantization { storage, range, expressed, axis, scales, zero_points })
    }

    /// `0.5:3`, whose zero point is optional.
    pub fn parse_scale_and_zero_point(&mut self) -> Result<(f64, i64)> {
        let (start, text) = (self.scanner, self.scanner.read_number()?);
        let scale = match text.strip_prefix("0x") {
            Some(digits) => u64::from_str_radix(digits, 16).ok().map(f64::from_bits),
            None => text.parse().ok(),
        };
        let zero_point = if self.scanner.eat(":") { self.scanner.read_integer()? } else { 0 };
        Ok((scale.ok_or_else(|| start.expected_error("a scale"))?, zero_point))
    }

    pub fn add_quantized_type(&mut self, quantization: Quantization) -> TypeId {
        let id = self.add_type(TypeNode::Unsupported("a quantized type outside a tensor"));
        self.tree.quantizations.insert(id, quantization);
        id
    }

    /// An alias, or a type of a dialect.
    fn parse_named_type(&mut self) -> Result<TypeId> {
        let start = self.scanner;
        match self.scanner.read_sigil_name("!")? {
            "stablehlo.token" | "mhlo.token" => Ok(self.intern_array_type(Type::scalar(DType::Token))),
            "quant.uniform" => self.parse_quantization().map(|element| self.add_quantized_type(element)),
            name if let Some(kind) = name.strip_prefix("vhlo.") => self.parse_vhlo_type(kind.trim_end_matches("_v1")),
            name if let Some(&existing) = self.type_aliases.get(name) => Ok(existing),
            name if name.contains('.') => self.skip_unsupported_type().map(|node| self.add_type(node)),
            name => Err(start.syntax_error(format_args!("the type `!{name}` is not defined"))),
        }
    }

    /// Skips the parameters of a type that the graph cannot represent.
    pub fn skip_unsupported_type(&mut self) -> Result<TypeNode> {
        if self.scanner.is_at("<") {
            self.scanner.skip_token_tree()?;
        }
        Ok(TypeNode::Unsupported("a type of this kind"))
    }
}
