//! Reductions and prefix scans among a group of consecutive threads, whose size is a power of two. All threads of the
//! block must reach them.

use ferro_kernel::code::{Prim, Reg, ThreadExpr, Ty};

use crate::GpuInfo;
use crate::builder::GpuKernelBuilder;

/// Combines two lists of registers, of which the first comes from earlier threads.
pub(super) type Combine<'a> = dyn Fn(&mut GpuKernelBuilder, &[Reg], &[Reg]) -> Vec<Reg> + 'a;

#[derive(Clone, Copy)]
pub(super) struct ThreadGroup {
    pub size: usize,
    warp_size: usize,
}

impl ThreadGroup {
    pub fn new(size: usize, device: &GpuInfo) -> Self {
        Self { size, warp_size: device.warp_size }
    }

    /// Applies the commutative `prim` to each of `values` over the group. All threads get the same bits.
    pub fn reduce<const N: usize>(self, code: &mut GpuKernelBuilder, prim: Prim, mut values: [Reg; N]) -> [Reg; N] {
        for level in 0..self.size.ilog2() {
            let others = self.exchange(code, &values, 1 << level);
            values = std::array::from_fn(|index| code.b.prim(prim, &[values[index], others[index]]));
        }
        values
    }

    /// Returns the combination of `values` over the earlier threads, which is unspecified in the first thread, and that
    /// over all threads.
    pub fn scan(self, code: &mut GpuKernelBuilder, values: &[Reg], combine: &Combine<'_>) -> [Vec<Reg>; 2] {
        let (thread, mut prefix, mut total) = (code.thread_index(), values.to_vec(), values.to_vec());
        for distance in (0..self.size.ilog2()).map(|level| 1 << level) {
            let other = self.exchange(code, &total, distance);
            let [is_upper, has_prefix] = [distance, distance - 1].map(|mask| {
                let bits = code.apply_constant(Prim::And, thread, mask);
                code.apply_constant(Prim::Ne, bits, 0)
            });
            let extended = combine(code, &other, &prefix);
            let extended = code.select_each(has_prefix, &extended, &other);
            prefix = code.select_each(is_upper, &extended, &prefix);
            let [lower, upper] = [(&other, &total), (&total, &other)].map(|(a, b)| code.select_each(is_upper, a, b));
            total = combine(code, &lower, &upper);
        }
        [prefix, total]
    }

    /// Returns the sums of the integer `counts` over the earlier threads, and over all threads.
    pub fn scan_counts<const N: usize>(self, code: &mut GpuKernelBuilder, counts: [Reg; N]) -> [[Reg; N]; 2] {
        let [prefix, total] =
            self.scan(code, &counts, &|code, a, b| a.iter().zip(b).map(|(&a, &b)| code.add(a, b)).collect());
        let (is_first, zero) = (self.is_first_thread(code), code.b.int(code.b.ty(counts[0]), 0));
        [
            std::array::from_fn(|index| code.select(is_first, zero, prefix[index])),
            std::array::from_fn(|index| total[index]),
        ]
    }

    pub fn is_first_thread(self, code: &mut GpuKernelBuilder) -> Reg {
        let thread = code.thread_index();
        let rank = code.apply_constant(Prim::URem, thread, self.size);
        code.apply_constant(Prim::Eq, rank, 0)
    }

    /// The `values` of the thread whose index is this thread's XOR `mask`.
    fn exchange(self, code: &mut GpuKernelBuilder, values: &[Reg], mask: usize) -> Vec<Reg> {
        if mask < self.warp_size {
            return values
                .iter()
                .map(|&value| code.b.thread_expr(ThreadExpr::ShuffleXor(value, mask as u32)))
                .collect();
        }
        let widen = |&value: &Reg| match code.b.ty(value) {
            ty if ty.bits() < 32 => code.b.prim(Prim::UCast(Ty::I32), &[value]),
            _ => value,
        };
        let words: Vec<Reg> = values.iter().map(widen).collect();
        let sizes: Vec<usize> = words.iter().map(|&word| code.thread_count * code.b.ty(word).bytes()).collect();
        let (scratch, thread) = (code.allocate_scratch(sizes), code.thread_index());
        words.iter().zip(&scratch).for_each(|(&word, &memory)| code.store(memory, thread, word));
        code.sync_threads();
        let source = code.apply_constant(Prim::Xor, thread, mask);
        let load = |index: usize| {
            let word = code.load(scratch[index], source, code.b.ty(words[index]));
            match code.b.ty(values[index]) {
                Ty::Bool => {
                    let zero = code.b.int(Ty::I32, 0);
                    code.b.prim(Prim::Ne, &[word, zero])
                }
                ty => code.b.prim(Prim::UCast(ty), &[word]),
            }
        };
        let others = (0..values.len()).map(load).collect();
        code.sync_threads();
        others
    }
}
