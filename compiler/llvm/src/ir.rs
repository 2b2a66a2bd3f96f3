//! Writes LLVM instructions. Inkwell gives scalars and vectors different types; here a width of 1 is a scalar, and every
//! method takes either.

use ferro_kernel::code::Ty;
use inkwell::basic_block::BasicBlock;
use inkwell::builder::{Builder, BuilderError};
use inkwell::context::Context;
use inkwell::intrinsics::Intrinsic;
use inkwell::module::{Linkage, Module};
use inkwell::types::{AsTypeRef, BasicTypeEnum, VectorType};
use inkwell::values::{
    AsValueRef, BasicMetadataValueEnum, BasicValue, BasicValueEnum, FunctionValue, InstructionOpcode, PhiValue,
};
use inkwell::{AddressSpace, FloatPredicate, IntPredicate};
use smallvec::SmallVec;

pub(crate) type LlvmValue<'c> = BasicValueEnum<'c>;
pub(crate) type LlvmType<'c> = BasicTypeEnum<'c>;

/// One lane of one of several vectors: the vector's index, then the lane.
pub(crate) type LaneSource = (usize, u32);

pub(crate) struct IrBuilder<'c, 'm> {
    pub context: &'c Context,
    module: &'m Module<'c>,
    function: FunctionValue<'c>,
    builder: Builder<'c>,
}

/// The lanes in a value.
pub(crate) fn count_lanes(value: LlvmValue) -> u32 {
    if let LlvmValue::VectorValue(vector) = value { vector.get_type().get_size() } else { 1 }
}

pub(crate) fn as_constant(value: LlvmValue) -> Option<i64> {
    value.into_int_value().get_sign_extended_constant()
}

fn expect_built<T>(result: Result<T, BuilderError>) -> T {
    result.expect("the builder is in a block, and the operand types are valid")
}

impl<'c, 'm> IrBuilder<'c, 'm> {
    /// Starts the function with a prologue, which jumps to the block that is then open.
    pub fn new(context: &'c Context, module: &'m Module<'c>, function: FunctionValue<'c>) -> Self {
        let ir = Self { context, module, function, builder: context.create_builder() };
        ir.switch_to_block(ir.create_block());
        ir.split_block();
        ir
    }

    pub fn get_parameter(&self, param_index: u32) -> LlvmValue<'c> {
        self.function.get_nth_param(param_index).expect("the function has the parameter")
    }

    pub fn get_type(&self, ty: Ty, width: u32) -> LlvmType<'c> {
        let lane = match ty {
            Ty::Bool => self.context.bool_type().into(),
            Ty::I8 => self.context.i8_type().into(),
            Ty::I16 => self.context.i16_type().into(),
            Ty::I32 => self.context.i32_type().into(),
            Ty::I64 => self.context.i64_type().into(),
            Ty::F32 => self.context.f32_type().into(),
            Ty::F64 => self.context.f64_type().into(),
        };
        Self::to_vector_type(lane, width)
    }

    pub fn half_type(&self, width: u32) -> LlvmType<'c> {
        Self::to_vector_type(self.context.f16_type().into(), width)
    }

    fn to_vector_type(lane: LlvmType<'c>, width: u32) -> LlvmType<'c> {
        match lane {
            _ if width == 1 => lane,
            LlvmType::FloatType(lane) => lane.vec_type(width).into(),
            _ => lane.into_int_type().vec_type(width).into(),
        }
    }

    /// The same bits in every lane.
    pub fn constant(&self, ty: Ty, width: u32, bits: u64) -> LlvmValue<'c> {
        let integer = self.get_type(to_integer_type(ty), 1).into_int_type().const_int(bits & ty.mask(), false);
        self.splat(self.bitcast(integer.into(), self.get_type(ty, 1)), width)
    }

    /// Integers or booleans, one for each lane.
    pub fn constant_vector(&self, ty: Ty, lanes: impl IntoIterator<Item = u64>) -> LlvmValue<'c> {
        let lane_type = self.get_type(ty, 1).into_int_type();
        let lanes: Vec<_> = lanes.into_iter().map(|bits| lane_type.const_int(bits & ty.mask(), false)).collect();
        if let [scalar] = lanes[..] { scalar.into() } else { VectorType::const_vector(&lanes).into() }
    }

    pub fn constant_index(&self, value: i64) -> LlvmValue<'c> {
        self.context.i64_type().const_int(value as u64, false).into()
    }

    pub fn binary(&self, opcode: InstructionOpcode, a: LlvmValue<'c>, b: LlvmValue<'c>) -> LlvmValue<'c> {
        expect_built(self.builder.build_binop(opcode, a, b, ""))
    }

    pub fn negate(&self, a: LlvmValue<'c>) -> LlvmValue<'c> {
        match a {
            LlvmValue::VectorValue(a) => expect_built(self.builder.build_float_neg(a, "")).into(),
            _ => expect_built(self.builder.build_float_neg(a.into_float_value(), "")).into(),
        }
    }

    pub fn compare(&self, predicate: IntPredicate, a: LlvmValue<'c>, b: LlvmValue<'c>) -> LlvmValue<'c> {
        match a {
            LlvmValue::VectorValue(a) => {
                expect_built(self.builder.build_int_compare(predicate, a, b.into_vector_value(), "")).into()
            }
            _ => expect_built(self.builder.build_int_compare(predicate, a.into_int_value(), b.into_int_value(), ""))
                .into(),
        }
    }

    pub fn compare_floats(&self, predicate: FloatPredicate, a: LlvmValue<'c>, b: LlvmValue<'c>) -> LlvmValue<'c> {
        match a {
            LlvmValue::VectorValue(a) => {
                expect_built(self.builder.build_float_compare(predicate, a, b.into_vector_value(), "")).into()
            }
            _ => expect_built(self.builder.build_float_compare(
                predicate,
                a.into_float_value(),
                b.into_float_value(),
                "",
            ))
            .into(),
        }
    }

    pub fn select(&self, condition: LlvmValue<'c>, a: LlvmValue<'c>, b: LlvmValue<'c>) -> LlvmValue<'c> {
        expect_built(match condition {
            LlvmValue::VectorValue(condition) => self.builder.build_select(condition, a, b, ""),
            _ => self.builder.build_select(condition.into_int_value(), a, b, ""),
        })
    }

    pub fn cast(&self, opcode: InstructionOpcode, a: LlvmValue<'c>, to: LlvmType<'c>) -> LlvmValue<'c> {
        expect_built(self.builder.build_cast(opcode, a, to, ""))
    }

    pub fn bitcast(&self, a: LlvmValue<'c>, to: LlvmType<'c>) -> LlvmValue<'c> {
        self.cast(InstructionOpcode::BitCast, a, to)
    }

    /// Replaces poison by an arbitrary fixed value.
    pub fn freeze(&self, a: LlvmValue<'c>) -> LlvmValue<'c> {
        // SAFETY: the builder and the value belong to one live context, and the result has the operand's type.
        unsafe {
            LlvmValue::new(llvm_sys::core::LLVMBuildFreeze(self.builder.as_mut_ptr(), a.as_value_ref(), c"".as_ptr()))
        }
    }

    /// Calls an intrinsic that has a result.
    pub fn intrinsic(&self, name: &str, overloads: &[LlvmType<'c>], arguments: &[LlvmValue<'c>]) -> LlvmValue<'c> {
        self.call_intrinsic(name, overloads, arguments).expect("the intrinsic has a result")
    }

    pub fn call_intrinsic(
        &self,
        name: &str,
        overloads: &[LlvmType<'c>],
        arguments: &[LlvmValue<'c>],
    ) -> Option<LlvmValue<'c>> {
        let function = Intrinsic::find(name).and_then(|intrinsic| intrinsic.get_declaration(self.module, overloads));
        let arguments: SmallVec<[BasicMetadataValueEnum; 4]> = arguments.iter().map(|&value| value.into()).collect();
        expect_built(self.builder.build_call(function.expect("LLVM has the intrinsic"), &arguments, ""))
            .try_as_basic_value()
            .basic()
    }

    /// Calls a C function of this process that returns nothing.
    pub fn call_symbol(&self, name: &str, arguments: &[LlvmValue<'c>]) {
        let types: Vec<_> = arguments.iter().map(|value| value.get_type().into()).collect();
        let arguments: Vec<_> = arguments.iter().map(|&value| value.into()).collect();
        let declare = || self.module.add_function(name, self.context.void_type().fn_type(&types, false), None);
        expect_built(self.builder.build_call(self.module.get_function(name).unwrap_or_else(declare), &arguments, ""));
    }

    pub fn extract(&self, value: LlvmValue<'c>, lane: u32) -> LlvmValue<'c> {
        let LlvmValue::VectorValue(vector) = value else { return value };
        expect_built(self.builder.build_extract_element(vector, self.constant_index(lane.into()).into_int_value(), ""))
    }

    pub fn insert(&self, value: LlvmValue<'c>, lane: u32, scalar: LlvmValue<'c>) -> LlvmValue<'c> {
        let LlvmValue::VectorValue(vector) = value else { return scalar };
        expect_built(self.builder.build_insert_element(
            vector,
            scalar,
            self.constant_index(lane.into()).into_int_value(),
            "",
        ))
        .into()
    }

    pub fn splat(&self, scalar: LlvmValue<'c>, width: u32) -> LlvmValue<'c> {
        if width == 1 {
            return scalar;
        }
        let first = self.insert(
            Self::to_vector_type(scalar.get_type(), width).into_vector_type().get_poison().into(),
            0,
            scalar,
        );
        let zeros = self.context.i32_type().vec_type(width).const_zero();
        expect_built(self.builder.build_shuffle_vector(first.into_vector_value(), first.into_vector_value(), zeros, ""))
            .into()
    }

    /// At least two lanes of `a` followed by `b`. A lane whose source is `None` is poison.
    fn shuffle(
        &self,
        a: LlvmValue<'c>,
        b: LlvmValue<'c>,
        lane_sources: impl Iterator<Item = Option<u32>>,
    ) -> LlvmValue<'c> {
        let i32 = self.context.i32_type();
        let lane_sources: Vec<_> = lane_sources
            .map(|source| source.map_or(i32.get_poison(), |lane| i32.const_int(lane.into(), false)))
            .collect();
        let (a, b) = (a.into_vector_value(), b.into_vector_value());
        expect_built(self.builder.build_shuffle_vector(a, b, VectorType::const_vector(&lane_sources), "")).into()
    }

    /// Collects lanes from any number of vectors of one type. A lane whose source is `None` is poison; not all may be.
    pub fn shuffle_sources(&self, sources: &[LlvmValue<'c>], lane_sources: &[Option<LaneSource>]) -> LlvmValue<'c> {
        let mut used_sources: SmallVec<[usize; 8]> = lane_sources.iter().flatten().map(|&(source, _)| source).collect();
        used_sources.sort_unstable();
        used_sources.dedup();
        let (first, lanes) = (sources[used_sources[0]], lane_sources.len() as u32);
        let enumerate_lanes = || lane_sources.iter().zip(0..);
        if let [Some((_, lane))] = *lane_sources {
            return self.extract(first, lane);
        }
        if used_sources.len() == 1
            && lanes == count_lanes(first)
            && enumerate_lanes().all(|(source, result_lane)| source.is_none_or(|(_, lane)| lane == result_lane))
        {
            return first;
        }
        // Each pair of sources puts its lanes at their final indices, and is then blended with the earlier pairs.
        let mut result = None;
        for pair in used_sources.chunks(2) {
            let (a, b) = (pair[0], pair[pair.len() - 1]);
            let from_pair = |entry: &Option<LaneSource>| match (*entry)? {
                (source, lane) if source == a => Some(lane),
                (source, lane) => (source == b).then(|| count_lanes(first) + lane),
            };
            let shuffled = self.shuffle(sources[a], sources[b], lane_sources.iter().map(from_pair));
            let blend = enumerate_lanes().map(|(entry, result_lane)| match (*entry)? {
                (source, _) if source < a => Some(result_lane),
                (source, _) => (source <= b).then_some(lanes + result_lane),
            });
            result = Some(result.map_or(shuffled, |earlier| self.shuffle(earlier, shuffled, blend)));
        }
        result.expect("a source is used")
    }

    /// The first `kept_lane_count` lanes of `value`, followed by lanes of `fill`, which has the same type, up to `lanes`.
    pub fn pad(&self, value: LlvmValue<'c>, kept_lane_count: u32, fill: LlvmValue<'c>, lanes: u32) -> LlvmValue<'c> {
        if count_lanes(value) == 1 {
            return self.insert(self.splat(fill, lanes), 0, value);
        }
        let lane_sources: Vec<_> =
            (0..lanes).map(|lane| Some(if lane < kept_lane_count { (0, lane) } else { (1, 0) })).collect();
        self.shuffle_sources(&[value, fill], &lane_sources)
    }

    /// Whether any of the booleans is true.
    pub fn any(&self, flags: impl IntoIterator<Item = LlvmValue<'c>>) -> LlvmValue<'c> {
        self.reduce_booleans(flags, InstructionOpcode::Or, "llvm.vector.reduce.or")
    }

    pub fn all(&self, flags: impl IntoIterator<Item = LlvmValue<'c>>) -> LlvmValue<'c> {
        self.reduce_booleans(flags, InstructionOpcode::And, "llvm.vector.reduce.and")
    }

    fn reduce_booleans(
        &self,
        flags: impl IntoIterator<Item = LlvmValue<'c>>,
        opcode: InstructionOpcode,
        reduce_intrinsic: &str,
    ) -> LlvmValue<'c> {
        let merged = flags.into_iter().reduce(|a, b| self.binary(opcode, a, b)).expect("there are flags");
        if count_lanes(merged) == 1 {
            merged
        } else {
            self.intrinsic(reduce_intrinsic, &[merged.get_type()], &[merged])
        }
    }

    pub fn pointer_type(&self) -> LlvmType<'c> {
        self.context.ptr_type(AddressSpace::default()).into()
    }

    /// The address `elements` further on, which may wrap. A vector of distances gives a vector of addresses.
    pub fn offset_pointer(&self, pointer: LlvmValue<'c>, ty: Ty, elements: LlvmValue<'c>) -> LlvmValue<'c> {
        let (builder, ty, index) =
            (self.builder.as_mut_ptr(), self.get_type(ty, 1).as_type_ref(), &mut elements.as_value_ref());
        // SAFETY: everything belongs to one live context, and a GEP with one index is valid for any element type.
        unsafe {
            LlvmValue::new(llvm_sys::core::LLVMBuildGEP2(builder, ty, pointer.as_value_ref(), index, 1, c"".as_ptr()))
        }
    }

    /// Loads and stores assume no alignment.
    pub fn load(&self, pointer: LlvmValue<'c>, ty: LlvmType<'c>) -> LlvmValue<'c> {
        let value = expect_built(self.builder.build_load(ty, pointer.into_pointer_value(), ""));
        value.as_instruction_value().and_then(|load| load.set_alignment(1).ok()).expect("a load has an alignment");
        value
    }

    pub fn store(&self, pointer: LlvmValue<'c>, value: LlvmValue<'c>) {
        let store = expect_built(self.builder.build_store(pointer.into_pointer_value(), value));
        store.set_alignment(1).expect("a store has an alignment");
    }

    /// Allocates `bytes` of stack in the prologue.
    pub fn allocate_stack(&self, bytes: usize) -> LlvmValue<'c> {
        let ty = self.context.i8_type().array_type(bytes as u32);
        let alloca = self.in_prologue(|| expect_built(self.builder.build_alloca(ty, "")));
        let alignment = bytes.next_power_of_two().min(64) as u32;
        alloca
            .as_instruction()
            .and_then(|alloca| alloca.set_alignment(alignment).ok())
            .expect("an alloca has an alignment");
        alloca.into()
    }

    /// The address of a constant zero that is as wide as any lane.
    pub fn get_zero_address(&self) -> LlvmValue<'c> {
        const SYMBOL_NAME: &str = "zero";
        let global = self.module.get_global(SYMBOL_NAME).unwrap_or_else(|| {
            let global = self.module.add_global(self.context.i64_type(), None, SYMBOL_NAME);
            global.set_initializer(&self.constant_index(0));
            global.set_constant(true);
            global.set_linkage(Linkage::Private);
            global
        });
        global.as_pointer_value().into()
    }

    pub fn in_prologue<T>(&self, write: impl FnOnce() -> T) -> T {
        let current = self.get_current_block();
        let jump = self.function.get_first_basic_block().and_then(BasicBlock::get_terminator);
        self.builder.position_before(&jump.expect("the prologue ends in a jump"));
        let result = write();
        self.builder.position_at_end(current);
        result
    }

    pub fn get_current_block(&self) -> BasicBlock<'c> {
        self.builder.get_insert_block().expect("a block is open")
    }

    pub fn create_block(&self) -> BasicBlock<'c> {
        self.context.append_basic_block(self.function, "")
    }

    pub fn switch_to_block(&self, block: BasicBlock<'c>) {
        self.builder.position_at_end(block);
    }

    /// Ends the current block with a jump to a new one.
    pub fn split_block(&self) {
        let next = self.create_block();
        self.jump(next);
        self.switch_to_block(next);
    }

    pub fn jump(&self, to: BasicBlock<'c>) {
        expect_built(self.builder.build_unconditional_branch(to));
    }

    pub fn branch(&self, condition: LlvmValue<'c>, then: BasicBlock<'c>, otherwise: BasicBlock<'c>) {
        expect_built(self.builder.build_conditional_branch(condition.into_int_value(), then, otherwise));
    }

    /// A branch that rarely goes to `cold`, so that spills and layout favour `hot`.
    pub fn branch_unlikely(&self, condition: LlvmValue<'c>, cold: BasicBlock<'c>, hot: BasicBlock<'c>) {
        let weight = |weight| self.context.i32_type().const_int(weight, false).into();
        let weights = [self.context.metadata_string("branch_weights").into(), weight(1), weight(1 << 20)];
        expect_built(self.builder.build_conditional_branch(condition.into_int_value(), cold, hot))
            .set_metadata(self.context.metadata_node(&weights), self.context.get_kind_id("prof"))
            .expect("the weights are a node");
    }

    pub fn phi(&self, incoming: &[(LlvmValue<'c>, BasicBlock<'c>)]) -> PhiValue<'c> {
        let phi = expect_built(self.builder.build_phi(incoming[0].0.get_type(), ""));
        incoming.iter().for_each(|(value, block)| phi.add_incoming(&[(value, *block)]));
        phi
    }

    pub fn finish(&self) {
        expect_built(self.builder.build_return(None));
    }
}

/// The integer type with the bits of `ty`.
pub(crate) fn to_integer_type(ty: Ty) -> Ty {
    match ty {
        Ty::F32 => Ty::I32,
        Ty::F64 => Ty::I64,
        _ => ty,
    }
}
