//! `send`, `recv`, `infeed` and `outfeed`. A transfer to or from the host is a custom call with effects, and one between
//! devices is a collective permute at the position of its `send`.

use std::sync::Arc;

use ferro_ir::{DType, Literal, OpKind, Type, Values};
use ferro_program::HostTransfer;

use super::attrs::NamedAttr;
use super::{Importer, ResolvedOp};
use crate::error::{Error, Result, ensure};

impl<'t> Importer<'t> {
    pub(super) fn import_transfer(&mut self, node: &ResolvedOp<'t>) -> Result<Values> {
        let is_data = |ty: &Type| ty.dtype != DType::Token;
        let b = self.scope.builder();
        let sent: Values = node.operands.iter().copied().filter(|&operand| is_data(b.ty(operand))).collect();
        let received_types: Vec<Type> = node.result_types.iter().copied().filter(|ty| is_data(ty)).cloned().collect();
        let received = if node.op.name.ends_with("feed") {
            self.emit_host_transfer(node, HostTransfer::FEED, &sent, received_types)?
        } else {
            let channel = node.attrs.get("channel_id")?.to_integer()?;
            if node.attrs.get_flag("is_host_transfer")? {
                self.emit_host_transfer(node, HostTransfer { channel }, &sent, received_types)?
            } else {
                self.emit_device_transfer(node, channel, &sent, &received_types)?
            }
        };
        // Side effects are ordered by program order, so tokens carry no dependence.
        let token = self.scope.builder().constant(Literal::from_bits(DType::Token, 0))?;
        let mut received = received.into_iter();
        Ok(node.result_types.iter().map(|ty| is_data(ty).then(|| received.next()).flatten().unwrap_or(token)).collect())
    }

    /// Outside a manual region the arrays are global, so one partition transfers them.
    fn emit_host_transfer(
        &mut self,
        node: &ResolvedOp<'t>,
        transfer: HostTransfer,
        sent: &Values,
        received_types: Vec<Type>,
    ) -> Result<Values> {
        let call = Arc::new(transfer.to_call(&self.scope.builder().func().list_types(sent), received_types));
        let kind = match &mut self.spmd {
            Some(spmd) if spmd.has_global_arrays() => {
                let shardings = node.attrs.get_optional("sdy.sharding", NamedAttr::to_items)?.unwrap_or_default();
                let partition = shardings.first().map(|&sharding| spmd.meshes.get_maximal_partition(sharding));
                spmd.add_single_partition_call(call, partition.transpose()?.flatten().unwrap_or(0))
            }
            _ => OpKind::CustomCall(call),
        };
        Ok(self.scope.builder().op(kind, sent)?)
    }

    fn emit_device_transfer(
        &mut self,
        node: &ResolvedOp<'t>,
        channel: i64,
        sent: &Values,
        received_types: &[Type],
    ) -> Result<Values> {
        ensure!(self.spmd.is_some(), "a program for one device has a transfer between devices on channel {channel}");
        if node.op.name == "send" {
            let permuted = self.permute_arrays(node, sent)?;
            self.scope.get_unreceived_sends().push((channel, permuted));
            return Ok(Values::new());
        }
        let sends = self.scope.get_unreceived_sends();
        let index = sends.iter().position(|send| send.0 == channel).ok_or_else(|| {
            Error::unsupported(format_args!("a `recv` on channel {channel} that follows no `send` in its region"))
        })?;
        let (_, received) = sends.remove(index);
        let sent_types = self.scope.builder().func().list_types(&received);
        ensure!(sent_types == received_types, "the `send` and the `recv` on channel {channel} have different types");
        Ok(received)
    }
}
