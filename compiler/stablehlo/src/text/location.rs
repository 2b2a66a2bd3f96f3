//! Parses locations.

use super::Parser;
use crate::error::Result;
use crate::tree::{Attr, AttrId};

const UNKNOWN_LOCATION: Attr = Attr::Keyword("unknown");

impl Parser<'_> {
    /// `loc(...)`, if it comes next.
    pub fn parse_optional_location(&mut self) -> Result<Option<AttrId>> {
        (self.scanner.peek_word() == "loc").then(|| self.parse_location()).transpose()
    }

    pub fn parse_location(&mut self) -> Result<AttrId> {
        self.scanner.read_word()?;
        self.parse_parenthesized_location()
    }

    fn parse_parenthesized_location(&mut self) -> Result<AttrId> {
        self.scanner.expect("(")?;
        let location = self.parse_location_body()?;
        self.scanner.expect(")").map(|()| location)
    }

    fn parse_location_body(&mut self) -> Result<AttrId> {
        self.parse_nested(|parser| {
            if parser.scanner.is_at("#") {
                parser.parse_location_alias()
            } else if parser.scanner.eat_word("callsite") {
                parser.scanner.expect("(")?;
                let callee = parser.parse_location_body()?;
                parser.scanner.expect_word("at")?;
                // Callers nest as deep as a traceback is, and nothing reads them.
                while !parser.scanner.eat(")") {
                    parser.scanner.skip_token_tree()?;
                }
                Ok(callee)
            } else if parser.scanner.eat_word("fused") {
                if parser.scanner.is_at("<") {
                    parser.scanner.skip_token_tree()?;
                }
                let locations = parser.parse_list("[", "]", Self::parse_location_body)?;
                Ok(locations.first().copied().unwrap_or_else(|| parser.add_attr(UNKNOWN_LOCATION)))
            } else if parser.scanner.eat_word("unknown") {
                Ok(parser.add_attr(UNKNOWN_LOCATION))
            } else {
                parser.parse_file_or_name_location()
            }
        })
    }

    fn parse_location_alias(&mut self) -> Result<AttrId> {
        let name = self.scanner.read_sigil_name("#")?;
        if let Some(&aliased) = self.attr_aliases.get(name).or_else(|| self.forward_locations.get(name)) {
            return Ok(aliased);
        }
        let placeholder = self.add_attr(UNKNOWN_LOCATION);
        self.forward_locations.insert(name, placeholder);
        Ok(placeholder)
    }

    /// `"file":1:2 to :9`, or `"name"(location)`.
    fn parse_file_or_name_location(&mut self) -> Result<AttrId> {
        let text = self.parse_string()?;
        if !self.scanner.eat(":") {
            let inner = if self.scanner.is_at("(") {
                self.parse_parenthesized_location()?
            } else {
                self.add_attr(UNKNOWN_LOCATION)
            };
            return Ok(self.add_attr(Attr::NestedLocation { name: Some(text), inner }));
        }
        let line = self.scanner.read_integer()? as u64;
        while self.scanner.eat(":") || self.scanner.eat_word("to") {
            if self.scanner.is_at_number() {
                self.scanner.read_integer()?;
            }
        }
        Ok(self.add_attr(Attr::FileLocation { file: text, line }))
    }
}
