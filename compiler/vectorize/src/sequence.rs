//! A sequence of small loop nests as one function, whose temporaries can stay in registers.

use std::sync::Arc;

use ferro_codegen::SequenceEmitter;
use ferro_kernel::code::{Access, Function, MemoryRef, Reg, Ty};
use ferro_kernel::{FunctionBuilder, expand};
use ferro_schedule::step_fusion::{Sequence, Statement, visit_statements};
use rustc_hash::FxHashMap;

use crate::{CodegenMode, LoopNest};

/// An array of at most this many elements is copied as scalars, which is how kernels are likely to access it.
const MAX_SCALAR_COPY_ELEMENTS: usize = 2;

/// The function's range is the trip count of a loop that has none of its own.
pub fn lower_sequence(sequence: &Sequence<Arc<LoopNest>>, mode: CodegenMode) -> Function {
    let mut emitter = CpuSequenceEmitter { b: FunctionBuilder::default(), mode, element_types: FxHashMap::default() };
    sequence.locals.iter().for_each(|&bytes| _ = emitter.b.allocate_local(bytes));
    visit_statements(&sequence.statements, 1.0, &mut |statement, _| {
        if let Statement::Kernel(nest, memory) = statement {
            let types = nest.kernel.params.iter().map(|param| expand::get_storage_type(param.dtype).0);
            emitter.element_types.extend(memory.iter().copied().zip(types));
        }
    });
    emitter.emit_statements(&sequence.statements);
    emitter.b.finish()
}

struct CpuSequenceEmitter {
    b: FunctionBuilder,
    mode: CodegenMode,
    /// The type with which kernels access each array. A copy of the same type keeps it in one register class.
    element_types: FxHashMap<MemoryRef, Ty>,
}

impl SequenceEmitter<Arc<LoopNest>> for CpuSequenceEmitter {
    fn builder(&mut self) -> &mut FunctionBuilder {
        &mut self.b
    }

    fn emit_kernel(&mut self, nest: &Arc<LoopNest>, memory: &[MemoryRef]) {
        nest.emit(&mut self.b, memory, None, self.mode);
    }

    fn emit_copy(&mut self, from: MemoryRef, to: MemoryRef, bytes: usize, swap: bool) {
        let ty = [from, to].iter().find_map(|memory| self.element_types.get(memory)).copied().unwrap_or(Ty::I8);
        let element_count = bytes / ty.bytes();
        let lanes = if element_count <= MAX_SCALAR_COPY_ELEMENTS { 1 } else { element_count };
        for element in (0..element_count).step_by(lanes) {
            let index = self.b.int(Ty::I64, element as i64);
            let value = self.b.load_unhoisted(Access::dense(from, index), ty, lanes as u32);
            if swap {
                let other = self.b.load_unhoisted(Access::dense(to, index), ty, lanes as u32);
                self.b.store(Access::dense(from, index), &[other]);
            }
            self.b.store(Access::dense(to, index), &[value]);
        }
    }

    fn emit_scalar_load(&mut self, memory: MemoryRef, ty: Ty) -> Reg {
        let index = self.b.int(Ty::I64, 0);
        self.b.load_unhoisted(Access::dense(memory, index), ty, 1)
    }

    fn begin_loop(&mut self, trip_count: Option<u64>) {
        let (start, end) = match trip_count {
            Some(trip_count) => (self.b.int(Ty::I64, 0), self.b.constant(Ty::I64, trip_count)),
            None => self.b.range(),
        };
        self.b.begin_for(start, end, 1, &[]);
    }
}
