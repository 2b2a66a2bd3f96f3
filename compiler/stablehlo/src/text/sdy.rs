//! Parses the attributes of Shardy's dialect.

use super::Parser;
use crate::error::Result;
use crate::tree::{Attr, AttrId, SdyAttr};

impl<'a> Parser<'a> {
    /// Parses the bracketed group that comes next as the attribute `kind`, or as the clause of that name. A program for
    /// one device ignores these, so a group in an unknown form is kept as text, and is an error only when it is used.
    pub fn parse_sdy_attr(&mut self, kind: &str) -> Result<AttrId> {
        let start = self.scanner;
        let parsed = match kind {
            "mesh" => self.parse_sdy_mesh().ok(),
            "sharding" => self.parse_sharding().ok(),
            "in_shardings" | "out_shardings" => self.parse_array("[", "]", Self::parse_sharding).ok(),
            "manual_axes" => self.parse_array("{", "}", Self::parse_axis).ok(),
            "group_id" => self.parse_scalar(false).ok(),
            "sharding_per_value" => self.parse_wrapped(|parser| parser.parse_sdy_attr("in_shardings")).ok(),
            "" => self
                .parse_wrapped(|parser| parser.scanner.read_word().and_then(|kind| parser.parse_sdy_attr(kind)))
                .ok(),
            _ => None,
        };
        parsed.map(Ok).unwrap_or_else(|| {
            self.scanner = start;
            self.parse_opaque_attr("sdy")
        })
    }

    fn add_sdy_attr(&mut self, attr: SdyAttr<'a>) -> AttrId {
        self.add_attr(Attr::Sdy(Box::new(attr)))
    }

    /// `<["x"=2, "y"=4], device_ids=[...]>`.
    fn parse_sdy_mesh(&mut self) -> Result<AttrId> {
        self.parse_wrapped(|parser| {
            let axes = parser.parse_list("[", "]", |parser| {
                let name = parser.scanner.read_string()?.as_bytes();
                parser.scanner.expect("=")?;
                let start = parser.scanner;
                let size = parser.scanner.read_integer()?;
                (size > 0)
                    .then(|| parser.add_sdy_attr(SdyAttr::MeshAxis { name, size }))
                    .ok_or_else(|| start.expected_error("a size"))
            })?;
            let mut devices = Vec::new();
            if parser.scanner.eat(",") {
                parser.scanner.expect_word("device_ids")?;
                parser.scanner.expect("=")?;
                devices = parser.parse_integers()?;
            }
            Ok(parser.add_sdy_attr(SdyAttr::Mesh { axes, devices }))
        })
    }

    /// `<@mesh, [{"x", ?}p0, {}], replicated={"y"}, unreduced={"z"}>`.
    fn parse_sharding(&mut self) -> Result<AttrId> {
        self.parse_wrapped(|parser| {
            let mesh =
                if parser.scanner.eat_word("mesh") { parser.parse_sdy_mesh()? } else { parser.parse_symbol()? };
            parser.scanner.expect(",")?;
            let (dims, mut unreduced) = (parser.parse_list("[", "]", Self::parse_dimension_sharding)?, Vec::new());
            while parser.scanner.eat(",") {
                let name = parser.scanner.read_word()?;
                parser.scanner.expect("=")?;
                let axes = parser.parse_list("{", "}", Self::parse_axis)?;
                unreduced.extend(axes.into_iter().filter(|_| name == "unreduced"));
            }
            Ok(parser.add_sdy_attr(SdyAttr::Sharding { mesh, dims, unreduced }))
        })
    }

    fn parse_dimension_sharding(&mut self) -> Result<AttrId> {
        let parse_item = |parser: &mut Self| (!parser.scanner.eat("?")).then(|| parser.parse_axis()).transpose();
        let items = self.parse_list("{", "}", parse_item)?;
        // A priority only orders propagation.
        if self.scanner.eat("p") {
            self.scanner.read_integer()?;
        }
        let closed = !items.contains(&None);
        Ok(self.add_sdy_attr(SdyAttr::Dimension { axes: items.into_iter().flatten().collect(), closed }))
    }

    /// `"x"` or `"x":(pre_size)size`.
    fn parse_axis(&mut self) -> Result<AttrId> {
        let name = self.scanner.read_string()?.as_bytes();
        let sub_axis = self.scanner.eat(":").then(|| self.parse_sub_axis()).transpose()?;
        Ok(self.add_sdy_attr(SdyAttr::Axis { name, sub_axis }))
    }

    fn parse_sub_axis(&mut self) -> Result<AttrId> {
        self.scanner.expect("(")?;
        let pre_size = self.scanner.read_integer()?;
        self.scanner.expect(")")?;
        let size = self.scanner.read_integer()?;
        Ok(self.add_sdy_attr(SdyAttr::SubAxis { pre_size, size }))
    }

    /// `<mesh = @mesh, axes = [#stablehlo.axis_ref<name = "x">]>`.
    pub fn parse_mesh_groups(&mut self) -> Result<AttrId> {
        self.parse_wrapped(|parser| {
            parser.expect_field("mesh")?;
            let mesh = parser.parse_attr()?;
            parser.scanner.expect(",")?;
            parser.expect_field("axes")?;
            let axes = parser.parse_attr()?;
            Ok(parser.add_sdy_attr(SdyAttr::Groups { mesh, axes }))
        })
    }

    /// `<name = "x", sub_axis_info = (pre_size)size>`.
    pub fn parse_axis_reference(&mut self) -> Result<AttrId> {
        self.parse_wrapped(|parser| {
            parser.expect_field("name")?;
            let (name, mut sub_axis) = (parser.scanner.read_string()?.as_bytes(), None);
            if parser.scanner.eat(",") {
                parser.expect_field("sub_axis_info")?;
                sub_axis = Some(parser.parse_sub_axis()?);
            }
            Ok(parser.add_sdy_attr(SdyAttr::Axis { name, sub_axis }))
        })
    }

    fn expect_field(&mut self, name: &str) -> Result<()> {
        self.scanner.expect_word(name)?;
        self.scanner.expect("=")
    }
}
