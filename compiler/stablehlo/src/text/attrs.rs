//! Parses attributes.

use super::scanner::unescape;
use super::{NamedAttrIds, Parser};
use crate::error::Result;
use crate::tree::{Attr, AttrId};

impl<'a> Parser<'a> {
    pub fn parse_attr(&mut self) -> Result<AttrId> {
        self.parse_nested(|parser| {
            let start = parser.scanner;
            let attr = match (start.peek(), start.peek_word()) {
                (Some(b'0'..=b'9' | b'-'), _) | (_, "true" | "false") => return parser.parse_scalar(true),
                (Some(b'"'), _) => return parser.parse_string(),
                (Some(b'@'), _) => return parser.parse_symbol(),
                (Some(b'#'), _) => return parser.parse_named_attr(),
                (Some(b'{'), _) => return parser.parse_dictionary(),
                (Some(b'['), _) => return parser.parse_array("[", "]", Self::parse_attr),
                (_, "dense" | "dense_resource") => return Ok(parser.parse_elements()?.0),
                (_, "array") => return parser.parse_dense_array(),
                (_, "loc") => return parser.parse_location(),
                (_, "unit") => Attr::Keyword(parser.scanner.read_word()?),
                (Some(b'(' | b'!' | b'a'..=b'z'), _) => Attr::Type(parser.parse_type()?),
                _ => return Err(start.expected_error("an attribute")),
            };
            Ok(parser.add_attr(attr))
        })
    }

    /// `{name = value, flag}`.
    pub fn parse_entries(&mut self) -> Result<NamedAttrIds<'a>> {
        self.parse_list("{", "}", |parser| {
            let name = parser.scanner.read_key()?;
            Ok((
                name,
                if parser.scanner.eat("=") { parser.parse_attr()? } else { parser.add_attr(Attr::Keyword("unit")) },
            ))
        })
    }

    pub fn parse_dictionary(&mut self) -> Result<AttrId> {
        let entries = self.parse_entries()?;
        let entries = entries.into_iter().map(|(name, value)| (self.add_string(name), value)).collect();
        Ok(self.add_attr(Attr::Dictionary(entries)))
    }

    pub fn parse_string(&mut self) -> Result<AttrId> {
        let contents = self.scanner.read_string()?;
        Ok(self.add_string(contents))
    }

    pub fn parse_symbol(&mut self) -> Result<AttrId> {
        let name = self.parse_symbol_name()?;
        Ok(self.add_attr(Attr::Symbol(name)))
    }

    /// A symbol, as a string.
    pub fn parse_symbol_name(&mut self) -> Result<AttrId> {
        let name = self.scanner.read_symbol()?;
        Ok(self.add_string(name))
    }

    pub fn parse_keyword(&mut self) -> Result<AttrId> {
        let word = self.scanner.read_word()?;
        Ok(self.add_attr(Attr::Keyword(word)))
    }

    /// Consumes a bracketed group, and stores its text.
    pub fn parse_opaque_attr(&mut self, dialect: &'a str) -> Result<AttrId> {
        let encoded = self.scanner.skip_token_tree()?.as_bytes();
        Ok(self.add_attr(Attr::Opaque { dialect, encoded }))
    }

    fn add_string(&mut self, contents: &'a str) -> AttrId {
        self.add_attr(Attr::String(unescape(contents)))
    }

    /// An alias, or an attribute of a dialect.
    fn parse_named_attr(&mut self) -> Result<AttrId> {
        let start = self.scanner;
        let name = self.scanner.read_sigil_name("#")?;
        let (dialect, kind) = name.split_once('.').unwrap_or((name, ""));
        if !self.scanner.is_at("<") {
            return match self.attr_aliases.get(name) {
                Some(&aliased) => Ok(aliased),
                None if kind.is_empty() => {
                    Err(start.syntax_error(format_args!("the attribute `#{name}` is not defined")))
                }
                None => Ok(self.add_attr(Attr::Opaque { dialect, encoded: &[] })),
            };
        }
        match (matches!(dialect, "stablehlo" | "mhlo" | "chlo"), kind) {
            // A case of an enumeration, such as `<comparison_direction LT>`.
            (true, "") => {
                self.scanner.expect("<")?;
                self.scanner.read_word()?;
                let case = self.parse_keyword()?;
                self.scanner.expect(">").map(|()| case)
            }
            (true, _) if let Some(record) = self.parse_record(kind)? => Ok(record),
            _ if dialect == "sdy" => self.parse_sdy_attr(kind),
            _ if dialect == "vhlo" => self.parse_vhlo_attr(kind.trim_end_matches("_v1")),
            _ => self.parse_opaque_attr(dialect),
        }
    }
}
