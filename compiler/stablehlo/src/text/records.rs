//! Parses StableHLO's struct attributes (records), and the untyped values that they share with pretty ops.

use super::{NamedAttrIds, Parser};
use crate::error::Result;
use crate::tree::{Attr, AttrId, OutputOperandAlias};

/// For the input, the kernel and the output of a convolution: the attribute of each letter, then of the digits.
const CONVOLUTION_AXES: [([(&str, &str); 2], &str); 3] = [
    ([("b", "input_batch_dimension"), ("f", "input_feature_dimension")], "input_spatial_dimensions"),
    ([("i", "kernel_input_feature_dimension"), ("o", "kernel_output_feature_dimension")], "kernel_spatial_dimensions"),
    ([("b", "output_batch_dimension"), ("f", "output_feature_dimension")], "output_spatial_dimensions"),
];

impl<'a> Parser<'a> {
    /// The part in angle brackets of `#stablehlo.kind<...>`. Returns `None`, and reads nothing, for another kind.
    pub fn parse_record(&mut self, kind: &str) -> Result<Option<AttrId>> {
        let fields = match kind {
            "dot" | "dot_algorithm" => self.parse_fields("<", ">")?,
            "gather" | "scatter" => {
                let mut fields = self.parse_fields("<", ">")?;
                // A zero field is not printed. Lookup returns the first attribute of a name, so this is a default.
                fields.push(("index_vector_dim", self.add_integer(0)));
                fields
            }
            "channel_handle" => {
                let rename = |(name, value)| (if name == "handle" { "channel_id" } else { "channel_type" }, value);
                self.parse_fields("<", ">")?.into_iter().map(rename).collect()
            }
            "conv" => {
                self.scanner.expect("<")?;
                let fields = self.parse_convolution_axes()?;
                self.scanner.expect(">").map(|()| fields)?
            }
            "output_operand_alias" => return self.parse_output_operand_alias().map(Some),
            "replica_group_mesh_axes" => return self.parse_mesh_groups().map(Some),
            "axis_ref" => return self.parse_axis_reference().map(Some),
            _ => return Ok(None),
        };
        let id = self.add_attr(Attr::Keyword("record"));
        self.records.insert(id, fields);
        Ok(Some(id))
    }

    /// `name = value` pairs between brackets. A comma may follow the last.
    pub fn parse_fields(&mut self, open: &str, close: &str) -> Result<NamedAttrIds<'a>> {
        let mut fields = Vec::new();
        self.scanner.expect(open)?;
        while self.scanner.has_next_item(fields.is_empty(), close)? && !self.scanner.eat(close) {
            fields.push(self.parse_field()?);
        }
        Ok(fields)
    }

    /// A value as pretty ops write it: numbers have no type, and keywords no dialect.
    pub fn parse_untyped_value(&mut self) -> Result<AttrId> {
        let mut lookahead = self.scanner;
        let is_list = lookahead.eat("[");
        let word = lookahead.peek_word();
        let is_numeric = lookahead.is_at_number() || matches!(word, "true" | "false");
        match (is_list, word) {
            (true, _) if is_numeric || lookahead.is_at("[") || lookahead.is_at("]") => {
                let integers = self.parse_integers()?;
                Ok(self.add_integers(integers))
            }
            (true, _) => {
                let keywords = self.parse_list("[", "]", Self::parse_keyword)?;
                Ok(self.add_attr(Attr::Array(keywords)))
            }
            _ if is_numeric => self.parse_scalar(false),
            _ if word.starts_with(char::is_uppercase) => self.parse_keyword(),
            _ => self.parse_attr(),
        }
    }

    /// A list of integers or booleans, or a list of such lists, flattened.
    pub fn parse_integers(&mut self) -> Result<Vec<i64>> {
        let rows = self.parse_list("[", "]", |parser| match parser.scanner.peek_word() {
            "true" | "false" => Ok(vec![i64::from(parser.scanner.read_word()? == "true")]),
            _ if parser.scanner.is_at("[") => parser.parse_nested(Self::parse_integers),
            _ => Ok(vec![parser.scanner.read_integer()?]),
        })?;
        Ok(rows.concat())
    }

    /// `[b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f]`, or `raw` and the fields themselves.
    pub fn parse_convolution_axes(&mut self) -> Result<NamedAttrIds<'a>> {
        if self.scanner.eat_word("raw") {
            return self.parse_comma_separated(Self::parse_field);
        }
        let mut fields = NamedAttrIds::new();
        for (separator, (letters, spatial)) in ["", "x", "->"].into_iter().zip(CONVOLUTION_AXES) {
            self.scanner.expect(separator)?;
            let start = self.scanner;
            let labels = self.parse_list("[", "]", |parser| parser.scanner.skip_token_tree())?;
            if labels.len() > crate::limits::MAX_RANK {
                return Err(start.syntax_error("a convolution has too many axes"));
            }
            let axis = |expected: &str| {
                let axis = labels.iter().position(|&label| label == expected);
                axis.map(|axis| axis as i64)
                    .ok_or_else(|| start.syntax_error(format_args!("no axis is marked `{expected}`")))
            };
            for (letter, name) in letters {
                fields.push((name, self.add_integer(axis(letter)?)));
            }
            let digits = (0..labels.len() - letters.len()).map(|digit| axis(&digit.to_string()));
            fields.push((spatial, self.add_integers(digits.collect::<Result<Vec<_>>>()?)));
        }
        Ok(fields)
    }

    fn parse_field(&mut self) -> Result<(&'a str, AttrId)> {
        let name = self.scanner.read_word()?;
        self.scanner.expect("=")?;
        Ok((name, self.parse_untyped_value()?))
    }

    fn parse_output_operand_alias(&mut self) -> Result<AttrId> {
        let mut alias = OutputOperandAlias { result_path: Vec::new(), operand: 0, operand_path: Vec::new() };
        self.parse_list("<", ">", |parser| {
            let (start, name) = (parser.scanner, parser.scanner.read_word()?);
            parser.scanner.expect("=")?;
            match name {
                "output_tuple_indices" | "outputTupleIndices" => alias.result_path = parser.parse_integers()?,
                "operand_index" | "operandIndex" => alias.operand = parser.scanner.read_integer()?,
                "operand_tuple_indices" | "operandTupleIndices" => alias.operand_path = parser.parse_integers()?,
                _ => return Err(start.expected_error("a field of an alias")),
            }
            Ok(())
        })?;
        Ok(self.add_attr(Attr::Alias(Box::new(alias))))
    }
}
