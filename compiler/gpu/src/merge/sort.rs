//! The launches of a sort and of a top-k, and the temporary buffers between them.

use ferro_ir::Location;
use ferro_schedule::{Arg, Buffer, BufferKind};

use super::{Merger, Steps};
use crate::Error;
use crate::kernels::{GpuKernelSpec, RadixPass, RadixSort, RowSort, RowTopK, TopKPass};

impl Merger<'_, '_> {
    /// `inputs` and `results` are each keys and indices. The passes ping-pong between the results and two temporaries,
    /// ending in the results.
    pub(super) fn launch_sort(
        &mut self,
        sort: RowSort,
        [inputs, results]: [[Buffer; 2]; 2],
        at: &Location,
    ) -> Result<Steps, Error> {
        let temporaries = self.allocate_pair(sort);
        let get_buffers = |pass_index: usize, pass_count: usize| {
            let get_output = |pass_index: usize| if (pass_count - pass_index) % 2 == 1 { results } else { temporaries };
            (pass_index.checked_sub(1).map_or(inputs, get_output), get_output(pass_index))
        };
        let mut steps = Steps::new();
        if let Some(radix) = RadixSort::new(sort, self.launcher.device) {
            let tables = radix.get_table_bytes().map(|bytes| self.launcher.buffers.add(bytes, BufferKind::Temporary));
            let shifts = radix.list_shifts();
            for (pass_index, &shift) in shifts.iter().enumerate() {
                let (from, to) = get_buffers(pass_index, shifts.len());
                let launches: [(_, &[Buffer], &[Buffer]); 3] = [
                    (RadixPass::Count { shift }, &from[..1], &tables[..1]),
                    (RadixPass::Scan, &[], &tables),
                    (RadixPass::Scatter { shift }, &[from, tables].concat(), &to),
                ];
                for (pass, reads, writes) in launches {
                    steps.extend(self.launch_pass(GpuKernelSpec::RadixSort(radix, pass), reads, writes, at)?);
                }
            }
            return Ok(steps);
        }
        let passes = sort.plan_passes(self.launcher.device);
        for (pass_index, &pass) in passes.iter().enumerate() {
            let (from, to) = get_buffers(pass_index, passes.len());
            steps.extend(self.launch_pass(GpuKernelSpec::Sort(sort, pass), &from, &to, at)?);
        }
        Ok(steps)
    }

    /// `args` are the operand and the two results.
    pub(super) fn launch_top_k(&mut self, top_k: RowTopK, args: &[Arg], at: &Location) -> Result<Steps, Error> {
        let (mut steps, mut from, selections) = (Steps::new(), vec![args[0].buffer], top_k.plan_selections());
        for &(pass, candidates) in &selections {
            let to = self.allocate_pair(candidates);
            steps.extend(self.launch_pass(GpuKernelSpec::TopK(top_k, pass), &from, &to, at)?);
            from = to.into();
        }
        let sort = selections[selections.len() - 1].1;
        let (sorted, gather) =
            (self.allocate_pair(sort), GpuKernelSpec::TopK(top_k, TopKPass::Gather { length: sort.row_length }));
        steps.extend(self.launch_sort(sort, [[from[0], from[1]], sorted], at)?);
        steps.extend(self.launch_pass(gather, &[args[0].buffer, sorted[1]], &[args[1].buffer, args[2].buffer], at)?);
        Ok(steps)
    }

    /// Temporaries for the keys and the indices of `sort`.
    fn allocate_pair(&mut self, sort: RowSort) -> [Buffer; 2] {
        let element_count = sort.row_count * sort.row_length;
        [sort.key_type.bytes(), 4].map(|bytes| self.launcher.buffers.add(element_count * bytes, BufferKind::Temporary))
    }

    fn launch_pass(
        &mut self,
        spec: GpuKernelSpec,
        reads: &[Buffer],
        writes: &[Buffer],
        at: &Location,
    ) -> Result<Steps, Error> {
        let args = reads.iter().copied().map(Arg::read).chain(writes.iter().copied().map(Arg::write));
        self.launcher.plan_launches(spec, &Vec::from_iter(args), at)
    }
}
