//! The parser of MLIR text, in the generic form and in the pretty forms of `stablehlo`, `chlo`, `func`, `sdy` and `vhlo`.
//!
//! It builds the same tree as the bytecode reader: attributes get VHLO's names and flat layout. `mhlo` is an alias of
//! `stablehlo`. The public items are for tools that process the text itself.

mod attrs;
mod dense;
mod location;
mod ops;
mod pretty;
mod records;
mod scanner;
mod sdy;
mod shape;
mod types;
mod vhlo;

use std::ops::Range;

use ferro_ir::{Literal, Type};
use rustc_hash::FxHashMap;

use crate::error::{Error, Result};
use crate::limits;
use crate::tree::{Attr, AttrId, Tree, TreeOp, TreeRegion, TypeId, TypeNode, ValueId};
pub(crate) use ops::split_op_name;
pub use scanner::Scanner;
pub use vhlo::API_VERSIONS;

type NamedAttrIds<'a> = Vec<(&'a str, AttrId)>;

struct Parser<'a> {
    scanner: Scanner<'a>,
    tree: Tree<'a>,
    array_types: FxHashMap<Type, TypeId>,
    attr_aliases: FxHashMap<&'a str, AttrId>,
    type_aliases: FxHashMap<&'a str, TypeId>,
    /// Placeholders for location aliases that are used before their definition.
    forward_locations: FxHashMap<&'a str, AttrId>,
    /// The constants whose data come at the end of the file.
    pending_resources: Vec<dense::PendingResource<'a>>,
    /// The fields of attributes such as `#stablehlo.gather<...>`, which become attributes of the op.
    records: FxHashMap<AttrId, NamedAttrIds<'a>>,
    values: FxHashMap<&'a str, Range<ValueId>>,
    /// The keys of `values`, in the order of their definitions.
    defined_names: Vec<&'a str>,
    region_depth: usize,
    data_depth: usize,
}

pub(crate) fn parse_tree(file: &[u8]) -> Result<Tree<'_>> {
    let text = str::from_utf8(file).map_err(|error| {
        let lines = file[..error.valid_up_to()].split(|&byte| byte == b'\n');
        let position = lines.fold((0, 0), |(line, _), text| (line + 1, text.len() + 1));
        Error::invalid("the program is neither MLIR bytecode nor UTF-8 text").with_position(position)
    })?;
    let mut parser = Parser::new(Scanner::new(text));
    let root = parser.parse_file()?;
    Ok(Tree { root, ..parser.tree })
}

/// Parses `text`, which is one attribute, into `tree`.
pub fn parse_attribute<'a>(tree: &mut Tree<'a>, text: &'a str) -> Result<AttrId> {
    let mut parser = Parser::new(Scanner::new(text));
    std::mem::swap(tree, &mut parser.tree);
    let id = parser.parse_attr();
    std::mem::swap(tree, &mut parser.tree);
    match parser.scanner.peek() {
        Some(_) if id.is_ok() => Err(parser.scanner.expected_error("the end of the attribute")),
        _ => id,
    }
}

/// Reads a constant such as `dense<[1, 2]> : tensor<2xi32>` or `1 : i32`. Its type comes with it, since a splat is kept
/// as one element.
pub fn parse_constant(scanner: &mut Scanner) -> Result<(Type, Literal)> {
    let mut parser = Parser::new(*scanner);
    let id = parser.parse_attr()?;
    let constant = match &parser.tree.attrs[id.0 as usize] {
        &Attr::Scalar { dtype, bits } => (Type::scalar(dtype), Literal::from_bits(dtype, bits.into())),
        Attr::Dense { ty, bytes } => (ty.clone(), crate::tree::to_literal(ty, bytes)),
        _ => return Err(scanner.expected_error("a number or `dense` elements")),
    };
    *scanner = parser.scanner;
    Ok(constant)
}

/// Reads the type of a tensor, or an element type, which counts as rank 0.
pub fn parse_array_type(scanner: &mut Scanner) -> Result<Type> {
    let mut parser = Parser::new(*scanner);
    let ty = if scanner.peek_word() == "tensor" {
        let id = parser.parse_type()?;
        parser.tree.types[id.0 as usize].to_array()?.clone()
    } else {
        Type::scalar(parser.parse_element_type()?)
    };
    *scanner = parser.scanner;
    Ok(ty)
}

impl<'a> Parser<'a> {
    fn new(scanner: Scanner<'a>) -> Self {
        Self {
            scanner,
            tree: Tree::new_module(),
            array_types: FxHashMap::default(),
            attr_aliases: FxHashMap::default(),
            type_aliases: FxHashMap::default(),
            forward_locations: FxHashMap::default(),
            pending_resources: Vec::new(),
            records: FxHashMap::default(),
            values: FxHashMap::default(),
            defined_names: Vec::new(),
            region_depth: 0,
            data_depth: 0,
        }
    }

    /// Returns the module, which need not be written around the functions.
    fn parse_file(&mut self) -> Result<TreeOp<'a>> {
        let (mut ops, mut blobs) = (Vec::new(), FxHashMap::default());
        while let Some(next) = self.scanner.peek() {
            match next {
                b'#' => self.parse_attr_alias()?,
                b'!' => {
                    let name = self.scanner.read_sigil_name("!")?;
                    self.scanner.expect("=")?;
                    let ty = self.parse_type()?;
                    self.type_aliases.insert(name, ty);
                }
                b'{' => self.parse_file_metadata(&mut blobs)?,
                _ => ops.push(self.parse_op()?),
            }
        }
        self.resolve_resources(&blobs)?;
        if let [TreeOp { name: "module", .. }] = ops[..] {
            return Ok(ops.remove(0));
        }
        let mut module = self.make_empty_op("builtin", "module", (1, 1));
        module.regions.push(TreeRegion { ops, ..TreeRegion::default() });
        Ok(module)
    }

    fn parse_attr_alias(&mut self) -> Result<()> {
        let name = self.scanner.read_sigil_name("#")?;
        self.scanner.expect("=")?;
        let inner = self.parse_attr()?;
        self.attr_aliases.insert(name, inner);
        if let Some(placeholder) = self.forward_locations.remove(name) {
            self.tree.attrs[placeholder.0 as usize] = Attr::NestedLocation { name: None, inner };
        }
        Ok(())
    }

    fn add_attr(&mut self, attr: Attr<'a>) -> AttrId {
        self.tree.add_attr(attr)
    }

    fn add_type(&mut self, node: TypeNode) -> TypeId {
        self.tree.add_type(node)
    }

    /// Items between brackets, separated by commas.
    fn parse_list<T>(
        &mut self,
        open: &str,
        close: &str,
        mut item: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        self.scanner.expect(open)?;
        let mut items = Vec::new();
        while self.scanner.has_next_item(items.is_empty(), close)? {
            items.push(item(self)?);
        }
        Ok(items)
    }

    fn parse_array(
        &mut self,
        open: &str,
        close: &str,
        item: impl FnMut(&mut Self) -> Result<AttrId>,
    ) -> Result<AttrId> {
        let items = self.parse_list(open, close, item)?;
        Ok(self.add_attr(Attr::Array(items)))
    }

    /// What `parse` reads, between angle brackets.
    fn parse_wrapped<T>(&mut self, parse: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.scanner.expect("<")?;
        let parsed = self.parse_nested(parse)?;
        self.scanner.expect(">").map(|()| parsed)
    }

    /// One or more items, separated by commas.
    fn parse_comma_separated<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.scanner.eat(",") {
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// Parses a type, an attribute or a location, any of which may hold others.
    fn parse_nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.data_depth >= limits::MAX_BRACKET_DEPTH {
            return Err(self
                .scanner
                .unsupported_error(format_args!("brackets nested over {} deep", limits::MAX_BRACKET_DEPTH)));
        }
        self.data_depth += 1;
        let parsed = parse(self);
        self.data_depth -= 1;
        parsed
    }
}
