//! Calls, loops and branches, and the import of regions as isolated functions.

use std::sync::Arc;

use ferro_ir::{DType, Elementwise, OpKind, UnaryOp, Value, Values};

use super::functions::get_single_region;
use super::{Importer, ResolvedOp};
use crate::error::{Error, Result, ensure};
use crate::tree::TreeRegion;

impl<'t> Importer<'t> {
    pub(super) fn import_call(&mut self, node: &ResolvedOp<'t>) -> Result<Values> {
        self.inline_region(self.functions.get_body(node.attrs.get("callee")?)?, &node.operands, &node.location)
    }

    /// Imports a composite as a core op if one exists, and otherwise inlines its decomposition.
    pub(super) fn import_composite(&mut self, node: &ResolvedOp<'t>) -> Result<Values> {
        let kind = match node.attrs.get_string("name")? {
            "chlo.erf" => OpKind::Elementwise(Elementwise::Unary(UnaryOp::Erf)),
            "chlo.top_k" => OpKind::TopK { k: node.attrs.get("composite_attributes")?.to_dictionary()?.get_size("k")? },
            _ => {
                let body = self.functions.get_body(node.attrs.get("decomposition")?)?;
                return self.inline_region(body, &node.operands, &node.location);
            }
        };
        Ok(self.scope.builder().op(kind, &node.operands)?)
    }

    /// Inlines the region of an op that has no other effect on one device.
    pub(super) fn inline_op_region(&mut self, node: &ResolvedOp<'t>) -> Result<Values> {
        self.inline_region(get_single_region(node.op)?, &node.operands, &node.location)
    }

    pub(super) fn import_while(&mut self, node: &ResolvedOp<'t>) -> Result<Values> {
        let (regions, captures) = self.import_capturing_regions(node)?;
        let [condition, body] = regions.try_into().map_err(|_| Error::invalid("expected two regions"))?;
        ensure!(body.results().len() == node.operands.len(), "the body does not return what the loop carries");
        let operands = [&node.operands[..], &captures].concat();
        Ok(self.scope.builder().op(OpKind::While { condition, body, trip_count: None }, &operands)?)
    }

    pub(super) fn import_case(&mut self, node: &ResolvedOp<'t>) -> Result<Values> {
        let [mut index] = node.get_operands()?;
        let (mut branches, captures) = self.import_capturing_regions(node)?;
        let b = self.scope.builder();
        if node.op.name == "if" {
            ensure!(b.ty(index).dtype == DType::Bool && branches.len() == 2, "expected a boolean and two regions");
            index = b.convert(index, DType::I32)?;
            branches.reverse();
        }
        Ok(b.op(OpKind::Case { branches }, &[&[index][..], &captures].concat())?)
    }

    /// Applies the ops of a scalar region to whole arrays.
    pub(super) fn import_map(&mut self, node: &ResolvedOp<'t>) -> Result<Values> {
        let func = self.import_scalar_region(get_single_region(node.op)?, node)?;
        Ok(self.scope.builder().map_scalar_func(&func, &node.operands, &node.get_result_type()?.shape)?)
    }

    /// Imports a combiner or a comparator.
    pub(super) fn import_scalar_region(
        &mut self,
        region: &'t TreeRegion<'t>,
        node: &ResolvedOp<'t>,
    ) -> Result<ferro_ir::Region> {
        let params = self.scope.push_frame(&region.params, &[], true)?;
        let results = self.inline_region(region, &params, &node.location)?;
        Ok(Arc::new(self.scope.pop_frame().builder.finish(&results)))
    }

    /// Imports the regions of `node`. Each takes its own parameters, then the union of all regions' captures, which is
    /// also returned.
    fn import_capturing_regions(&mut self, node: &ResolvedOp<'t>) -> Result<(Vec<ferro_ir::Region>, Vec<Value>)> {
        let mut captures = Vec::new();
        let mut pending = Vec::new();
        let operand_types = self.scope.builder().func().list_types(&node.operands);
        for region in &node.op.regions {
            let params = self.scope.push_frame(&region.params, &operand_types, false)?;
            self.scope.capture_all(&captures)?;
            let results = self.inline_region(region, &params, &node.location)?;
            let frame = self.scope.pop_frame();
            captures = frame.captures;
            pending.push((frame.builder, captures.len(), results));
        }
        let outer = self.scope.builder();
        let regions = pending.into_iter().map(|(mut builder, capture_count, results)| {
            for &value in &captures[capture_count..] {
                builder.param(outer.ty(value).clone());
            }
            Arc::new(builder.finish(&results))
        });
        Ok((regions.collect(), captures))
    }
}
