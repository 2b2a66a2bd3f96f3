//! The control flow of a sequence as primitive code.

use ferro_kernel::FunctionBuilder;
use ferro_kernel::code::{MemoryRef, Prim, Reg, Ty};
use ferro_schedule::step_fusion::Statement;

/// What a target supplies to [`SequenceEmitter::emit_statements`]. `K` is a kernel in the target's form.
pub trait SequenceEmitter<K> {
    fn builder(&mut self) -> &mut FunctionBuilder;

    fn emit_kernel(&mut self, kernel: &K, memory: &[MemoryRef]);

    /// With `swap`, also copies `to` to `from`.
    fn emit_copy(&mut self, from: MemoryRef, to: MemoryRef, bytes: usize, swap: bool);

    /// Loads the first element of `memory`, which all threads must see before any continues.
    fn emit_scalar_load(&mut self, memory: MemoryRef, ty: Ty) -> Reg;

    /// Opens a loop without carried values.
    fn begin_loop(&mut self, trip_count: Option<u64>);

    /// Waits for the accesses of other threads, at the boundaries of a block.
    fn emit_barrier(&mut self) {}

    fn emit_statements(&mut self, statements: &[Statement<K>]) {
        for statement in statements {
            match statement {
                Statement::Kernel(kernel, memory) => self.emit_kernel(kernel, memory),
                &Statement::Copy { from, to, bytes, swap } => self.emit_copy(from, to, bytes, swap),
                Statement::Loop { trip_count, condition, body } => {
                    self.emit_barrier();
                    self.begin_loop(*trip_count);
                    if let Some(condition) = condition {
                        self.emit_statements(&condition.steps);
                        let operands = [self.emit_scalar_load(condition.flag, Ty::I8), self.builder().int(Ty::I8, 0)];
                        let continues = self.builder().prim(Prim::Ne, &operands);
                        self.builder().break_unless(continues);
                    }
                    self.emit_statements(body);
                    self.emit_barrier();
                    self.builder().end_for(&[]);
                }
                Statement::Branch(index, branches) => {
                    let index = self.emit_scalar_load(*index, Ty::I32);
                    self.emit_branches(index, 0, branches);
                }
            }
        }
    }

    /// A chain of conditionals, in which `branches[0]` runs if `index` is `first_index`.
    fn emit_branches(&mut self, index: Reg, first_index: i64, branches: &[Vec<Statement<K>>]) {
        if let [last] = branches {
            self.emit_statements(last);
            return self.emit_barrier();
        }
        let operands = [index, self.builder().int(Ty::I32, first_index)];
        let is_first = self.builder().prim(Prim::Eq, &operands);
        let [then, otherwise] =
            [(first_index, &branches[..1]), (first_index + 1, &branches[1..])].map(|(first, branches)| {
                self.builder().begin_block();
                self.emit_branches(index, first, branches);
                self.builder().end_block()
            });
        self.builder().branch(is_first, then, otherwise);
    }
}
