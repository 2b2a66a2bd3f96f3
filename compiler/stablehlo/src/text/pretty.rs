//! Parses the pretty forms of ops.
//!
//! Nearly every op is a sequence of operands and `name = value` clauses, then a dictionary and a signature, so one loop
//! and a name table parse them all. Functions, loops and reductions have custom forms.

use super::ops::{BlockParam, split_op_name};
use super::{Parser, Scanner};
use crate::error::Result;
use crate::tree::{Attr, TreeOp, TreeRegion, TypeId, TypeNode};

impl<'a> Parser<'a> {
    /// Parses the op after its name, which is at `start`. Returns the result types.
    pub fn parse_pretty_op(&mut self, op: &mut TreeOp<'a>, start: &Scanner) -> Result<Vec<TypeId>> {
        match (op.dialect, op.name) {
            ("builtin", "module") => self.parse_module(op).map(|()| Vec::new()),
            ("stablehlo", "func") => self.parse_function(op).map(|()| Vec::new()),
            ("stablehlo", "while") => self.parse_while(op),
            ("stablehlo", "reduce") => self.parse_reduce(op),
            ("sdy", "mesh") => self.parse_mesh(op).map(|()| Vec::new()),
            // A constant whose type differs from its value's, as a quantized one's does, is printed generically.
            ("stablehlo", "constant") if self.scanner.is_at("(") => self.parse_generic_op(op),
            ("arith", "constant") if !self.scanner.peek_word().starts_with("dense") && !self.scanner.is_at("{") => {
                self.parse_scalar_constant(op).map(|ty| vec![ty])
            }
            ("stablehlo" | "chlo" | "sdy" | "arith", "constant") => {
                self.parse_op_attributes(&mut op.properties)?;
                if !matches!(self.scanner.peek_word(), "dense" | "dense_resource") {
                    return Err(self.scanner.expected_error("`dense` elements"));
                }
                let (value, ty) = self.parse_elements()?;
                op.properties.push(("value", value));
                Ok(vec![ty])
            }
            (_, "return") if !self.scanner.is_at("%") => Ok(Vec::new()),
            ("stablehlo", "optimization_barrier") if self.scanner.eat("()") => Ok(Vec::new()),
            ("stablehlo" | "chlo" | "sdy", _) => {
                while !self.scanner.is_at(":") {
                    self.parse_clause(op)?;
                }
                self.parse_op_signature(op)
            }
            ("shape" | "arith" | "tensor", _) => self.parse_shape_op(op).map(|ty| vec![ty]),
            _ => Err(start.unsupported_error(format_args!("the op `{}`", start.peek_word()))),
        }
    }

    fn parse_clause(&mut self, op: &mut TreeOp<'a>) -> Result<()> {
        let start = self.scanner;
        if op.dialect == "sdy" && self.parse_sharding_clause(op)? {
            return Ok(());
        }
        let property = match (start.peek(), op.name) {
            (Some(b'%'), _) => return self.parse_operand().map(|operand| op.operands.push(operand)),
            (Some(b','), _) => return self.scanner.expect(","),
            (Some(b'('), _) => {
                return self
                    .parse_nested(|parser| parser.parse_list("(", ")", |inner| inner.parse_clause(op)).map(drop));
            }
            (Some(b'{'), _) if self.is_at_labelled_region() => {
                return self.parse_region(&[]).map(|region| op.regions.push(region));
            }
            (_, "scan") if self.scanner.eat_word("inits") || self.scanner.eat_word("attributes") => return Ok(()),
            (Some(b'{'), _) => return self.parse_op_attributes(&mut op.properties),
            (Some(b'['), "slice") => return self.parse_slice_ranges(op),
            (Some(b'['), "get_tuple_element") => {
                self.scanner.expect("[")?;
                let index = self.parse_scalar(false)?;
                self.scanner.expect("]").map(|()| ("index", index))?
            }
            (Some(b'@'), "call") => ("callee", self.parse_symbol()?),
            (Some(b'@'), "custom_call") => ("call_target_name", self.parse_symbol_name()?),
            (Some(b'"'), "composite") => ("name", self.parse_string()?),
            (Some(b'A'..=b'Z'), "compare") if op.operands.is_empty() => ("comparison_direction", self.parse_keyword()?),
            (Some(b'A'..=b'Z'), "compare") => ("compare_type", self.parse_keyword()?),
            _ => {
                let name = self.scanner.read_word().ok().filter(|_| self.scanner.eat("="));
                let name = name.ok_or_else(|| start.expected_error("an operand, an attribute or `:`"))?;
                return self.parse_named_clause(op, name);
            }
        };
        op.properties.push(property);
        Ok(())
    }

    fn is_at_labelled_region(&self) -> bool {
        let mut lookahead = self.scanner;
        lookahead.eat("{") && lookahead.is_at("^")
    }

    /// What follows `name =`.
    fn parse_named_clause(&mut self, op: &mut TreeOp<'a>, name: &'a str) -> Result<()> {
        let fields = match (op.name, name) {
            ("dot_general", "batching_dims") => {
                self.parse_axis_pair(["lhs_batching_dimensions", "rhs_batching_dimensions"])?
            }
            ("dot_general", "contracting_dims") => {
                self.parse_axis_pair(["lhs_contracting_dimensions", "rhs_contracting_dimensions"])?
            }
            ("dot_general", "algorithm") => self.parse_fields("<", ">")?,
            (_, "dim_numbers") => self.parse_convolution_axes()?,
            (_, "window") => self.parse_fields("{", "}")?,
            ("reduce_precision", "format") => {
                self.scanner.expect("e")?;
                let exponent = self.scanner.read_integer()?;
                self.scanner.expect("m")?;
                let mantissa = self.scanner.read_integer()?;
                vec![("exponent_bits", self.add_integer(exponent)), ("mantissa_bits", self.add_integer(mantissa))]
            }
            _ => vec![(name, self.parse_untyped_value()?)],
        };
        let op_name = op.name;
        op.properties.extend(fields.into_iter().map(|(name, value)| (get_attribute_name(op_name, name), value)));
        Ok(())
    }

    /// `[0] x [1]`.
    fn parse_axis_pair(&mut self, [left, right]: [&'a str; 2]) -> Result<super::NamedAttrIds<'a>> {
        let first = self.parse_untyped_value()?;
        self.scanner.expect("x")?;
        Ok(vec![(left, first), (right, self.parse_untyped_value()?)])
    }

    /// `[start:limit, start:limit:stride]`.
    fn parse_slice_ranges(&mut self, op: &mut TreeOp<'a>) -> Result<()> {
        let ranges = self.parse_list("[", "]", |Parser { scanner, .. }| {
            let start = scanner.read_integer()?;
            scanner.expect(":")?;
            Ok([start, scanner.read_integer()?, if scanner.eat(":") { scanner.read_integer()? } else { 1 }])
        })?;
        for (position, name) in ["start_indices", "limit_indices", "strides"].into_iter().enumerate() {
            op.properties.push((name, self.add_integers(ranges.iter().map(|range| range[position]))));
        }
        Ok(())
    }

    /// Reads a clause that only `sdy` has, if one comes next.
    fn parse_sharding_clause(&mut self, op: &mut TreeOp<'a>) -> Result<bool> {
        let mut lookahead = self.scanner;
        let name = match lookahead.peek() {
            Some(b'(') if op.name.ends_with("_computation") && self.is_at_block_params() => {
                let params = self.parse_params()?;
                op.regions.push(self.parse_region(&params)?);
                return Ok(true);
            }
            Some(b'<') => "sharding",
            Some(b'[' | b'{') if op.operands.is_empty() && op.regions.is_empty() => "axes",
            _ if let Ok(name) = lookahead.read_word()
                && lookahead.eat("=") =>
            {
                self.scanner = lookahead;
                name
            }
            _ => return Ok(false),
        };
        op.properties.push((name, self.parse_sdy_attr(name)?));
        Ok(true)
    }

    /// Whether the parentheses that come next hold the arguments of a region.
    fn is_at_block_params(&self) -> bool {
        let mut lookahead = self.scanner;
        lookahead.skip_token_tree().is_ok() && lookahead.is_at("{")
    }

    /// `@name = <["x"=2]>`.
    fn parse_mesh(&mut self, op: &mut TreeOp<'a>) -> Result<()> {
        op.properties.push(("sym_name", self.parse_symbol_name()?));
        self.scanner.expect("=")?;
        op.properties.push(("mesh", self.parse_sdy_attr("mesh")?));
        self.parse_op_attributes(&mut op.properties)
    }

    fn parse_module(&mut self, op: &mut TreeOp<'a>) -> Result<()> {
        if self.scanner.is_at("@") {
            op.properties.push(("sym_name", self.parse_symbol_name()?));
        }
        self.parse_attributes_clause(op)?;
        op.regions.push(self.parse_region(&[])?);
        Ok(())
    }

    fn parse_function(&mut self, op: &mut TreeOp<'a>) -> Result<()> {
        let params = self.parse_function_header(op)?;
        self.parse_attributes_clause(op)?;
        if self.scanner.is_at("{") {
            op.regions.push(self.parse_region(&params)?);
        }
        self.parse_trailing_attributes(op)
    }

    /// `private @name(%a: A {attributes}) -> (B {attributes})`. A declaration does not name its parameters.
    fn parse_function_header(&mut self, op: &mut TreeOp<'a>) -> Result<Vec<BlockParam<'a>>> {
        if matches!(self.scanner.peek_word(), "public" | "private" | "nested") {
            op.properties.push(("sym_visibility", self.parse_keyword()?));
        }
        op.properties.push(("sym_name", self.parse_symbol_name()?));
        let mut params = Vec::new();
        let param_attrs = self.parse_list("(", ")", |parser| match parser.scanner.is_at("%") {
            true => parser.parse_param().map(|(param, attributes)| (params.push(param), attributes).1),
            false => Ok(parser.parse_annotated_type()?.1),
        })?;
        let (results, result_attrs) = match self.scanner.eat("->") {
            true if self.scanner.is_at("(") => {
                self.parse_list("(", ")", Self::parse_annotated_type)?.into_iter().unzip()
            }
            true => (vec![self.parse_type()?], Vec::new()),
            false => Default::default(),
        };
        let ty = Attr::Type(self.add_type(TypeNode::Function { results }));
        for (name, attr) in
            [("function_type", ty), ("arg_attrs", Attr::Array(param_attrs)), ("res_attrs", Attr::Array(result_attrs))]
        {
            op.properties.push((name, self.add_attr(attr)));
        }
        Ok(params)
    }

    /// `attributes {...}`, as ops write their dictionary if a region follows.
    fn parse_attributes_clause(&mut self, op: &mut TreeOp<'a>) -> Result<()> {
        if self.scanner.eat_word("attributes") { self.parse_op_attributes(&mut op.properties) } else { Ok(()) }
    }

    /// `(%carry = %initial) : types cond {...} do {...}`.
    fn parse_while(&mut self, op: &mut TreeOp<'a>) -> Result<Vec<TypeId>> {
        let carries = self.parse_list("(", ")", |parser| {
            let binding = parser.parse_binding()?;
            parser.scanner.expect("=")?;
            parser.parse_operand().map(|initial| op.operands.push(initial)).map(|()| binding)
        })?;
        let types = if carries.is_empty() { Vec::new() } else { self.parse_op_signature(op)? };
        let params: Vec<BlockParam> =
            carries.into_iter().zip(&types).map(|(binding, &ty)| (binding, ty, None)).collect();
        self.parse_attributes_clause(op)?;
        for keyword in ["cond", "do"] {
            self.scanner.expect_word(keyword)?;
            op.regions.push(self.parse_region(&params)?);
        }
        Ok(types)
    }

    /// `(%array init: %initial) applies op across dimensions = [0] : signature`. In place of `applies` and its op,
    /// `reducer(%a: A, %b: A) {...}` may follow, with a pair of arguments for each array.
    fn parse_reduce(&mut self, op: &mut TreeOp<'a>) -> Result<Vec<TypeId>> {
        let pairs = self.parse_comma_separated(|parser| {
            parser.scanner.expect("(")?;
            let array = parser.parse_operand()?;
            parser.scanner.expect_word("init")?;
            parser.scanner.expect(":")?;
            let initial = parser.parse_operand()?;
            parser.scanner.expect(")").map(|()| (array, initial))
        })?;
        op.operands = pairs.iter().map(|pair| pair.0).chain(pairs.iter().map(|pair| pair.1)).collect();
        if self.scanner.eat_word("applies") {
            op.regions.push(self.parse_single_op_combiner(self.tree.value_types[pairs[0].1 as usize])?);
        }
        self.scanner.expect_word("across")?;
        while !self.scanner.is_at(":") {
            self.parse_clause(op)?;
        }
        let types = self.parse_op_signature(op)?;
        if op.regions.is_empty() {
            self.scanner.expect_word("reducer")?;
            let (mut firsts, mut seconds) = (Vec::new(), Vec::new());
            while self.scanner.is_at("(") {
                let start = self.scanner;
                let [first, second] = self.parse_params()?[..] else {
                    return Err(start.expected_error("a pair of arguments"));
                };
                firsts.push(first);
                seconds.push(second);
            }
            op.regions.push(self.parse_region(&[firsts, seconds].concat())?);
        }
        Ok(types)
    }

    fn parse_single_op_combiner(&mut self, ty: TypeId) -> Result<TreeRegion<'a>> {
        let position = self.scanner.position();
        let (dialect, name) = split_op_name(self.scanner.read_word()?);
        let (mut combine, mut end) =
            (self.make_empty_op(dialect, name, position), self.make_empty_op(dialect, "return", position));
        let params = self.tree.add_values(&[ty, ty]);
        combine.operands = params.clone().collect();
        combine.results = self.tree.add_values(&[ty]);
        end.operands = combine.results.clone().collect();
        Ok(TreeRegion { params, ops: vec![combine, end], ..TreeRegion::default() })
    }
}

/// The name of the attribute that a clause of an op sets.
fn get_attribute_name<'a>(op: &str, clause: &'a str) -> &'a str {
    match (op, clause) {
        ("broadcast_in_dim" | "dynamic_broadcast_in_dim", "dims") => "broadcast_dimensions",
        ("transpose", "dims") => "permutation",
        (_, "dims") => "dimensions",
        ("iota" | "dynamic_iota", "dim") => "iota_dimension",
        (_, "dim") => "dimension",
        ("broadcast", "sizes") => "broadcast_sizes",
        ("dynamic_slice", "sizes") => "slice_sizes",
        ("pad", "low") => "edge_padding_low",
        ("pad", "high") => "edge_padding_high",
        ("pad", "interior") => "interior_padding",
        ("dot" | "dot_general", "precision") => "precision_config",
        ("einsum" | "unary_einsum", "config") => "einsum_config",
        ("fft", "type") => "fft_type",
        ("fft", "length") => "fft_length",
        ("rng", "distribution") => "rng_distribution",
        ("rng_bit_generator", "algorithm") => "rng_algorithm",
        ("convolution" | "dynamic_conv", "stride") => "window_strides",
        ("convolution" | "dynamic_conv", "pad") => "padding",
        ("convolution" | "dynamic_conv", "lhs_dilate") => "lhs_dilation",
        ("convolution" | "dynamic_conv", "rhs_dilate") => "rhs_dilation",
        ("convolution" | "dynamic_conv", "reverse") => "window_reversal",
        _ => clause,
    }
}
