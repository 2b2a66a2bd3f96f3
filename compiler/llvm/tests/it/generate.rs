//! Random functions whose results are fully specified.
//!
//! Argument `n` is an array of [`ELEMENT_COUNT`] values of `STORED[n]`, which is read and written at random. The argument
//! after those is a log of [`LOG_BYTES`], which gets a copy of most results. The range is within `0..=RANGE`.

use fastrand::Rng;
use ferro_kernel::FunctionBuilder;
use ferro_kernel::code::Prim::*;
use ferro_kernel::code::{Access, AccessPattern, Function, LibmCall, MemoryRef, Prim, Reg, Ty};

pub const STORED_TYPES: [Ty; 6] = [Ty::I8, Ty::I16, Ty::I32, Ty::I64, Ty::F32, Ty::F64];
pub const ELEMENT_COUNT: usize = 4096;
pub const LOG_BYTES: usize = 1 << 18;
pub const MAX_RANGE_END: i64 = 5;

const LANE_COUNTS: [u32; 14] = [2, 3, 4, 5, 6, 7, 8, 12, 15, 16, 17, 32, 48, 64];
const LOCAL_ELEMENTS: u32 = 24;

pub fn generate_function(seed: u64) -> Function {
    let mut rng = Rng::with_seed(seed);
    let lanes = [1, choose(&mut rng, &LANE_COUNTS), choose(&mut rng, &LANE_COUNTS[..10])];
    // Few types at a time make long chains, and vary the width of the parts.
    let types = [(); 3].map(|()| choose(&mut rng, &STORED_TYPES));
    let mut generator = FunctionGenerator {
        b: FunctionBuilder::default(),
        rng,
        lanes,
        types,
        visible: Vec::new(),
        local: None,
        logged_bytes: 0,
    };
    let (start, end) = generator.b.range();
    generator.visible.extend([start, end]);
    if generator.rng.bool() {
        let (memory, ty) = (generator.b.allocate_local(LOCAL_ELEMENTS as usize * types[0].bytes()), types[0]);
        let (zero, contents) = (generator.b.int(Ty::I64, 0), generator.generate_load(ty, LOCAL_ELEMENTS));
        generator.b.store(Access::dense(memory, zero), &[contents]);
        generator.local = Some((memory, ty));
    }
    generator.generate_statements(24, 0, false);
    generator.b.finish()
}

/// Bits of type `ty` that are often an edge case.
pub fn generate_bits(rng: &mut Rng, ty: Ty) -> u64 {
    const EDGES: [f64; 12] = [0.0, 0.0, 0.5, 1.0, 1.5, 2.5, 65520.0, 1e-7, 1e-42, 1e-310, f64::INFINITY, f64::NAN];
    let sign = 1u64 << (ty.bits() - 1);
    let magnitude = match rng.u8(0..4) {
        0 => return rng.u64(..) & ty.mask(),
        _ if !ty.is_float() => return choose(rng, &[0, 1, 2, 3, 7, 33, sign, sign - 1, u64::MAX]) & ty.mask(),
        1 => choose(rng, &EDGES),
        _ => rng.f64() * choose(rng, &[1.0, 100.0, 4e9, 1e19]),
    };
    (if ty == Ty::F32 { (magnitude as f32).to_bits().into() } else { magnitude.to_bits() }) | (sign * rng.u64(0..2))
}

fn choose<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

struct FunctionGenerator {
    b: FunctionBuilder,
    rng: Rng,
    lanes: [u32; 3],
    types: [Ty; 3],
    visible: Vec<Reg>,
    local: Option<(MemoryRef, Ty)>,
    logged_bytes: usize,
}

impl FunctionGenerator {
    fn generate_statements(&mut self, count: usize, depth: usize, may_break: bool) {
        for _ in 0..count {
            let (ty, lanes) = (choose(&mut self.rng, &self.types), choose(&mut self.rng, &self.lanes));
            let result = match self.rng.u8(0..24) {
                0 | 1 if depth < 2 => {
                    self.generate_loop(depth);
                    continue;
                }
                2 if depth < 2 => {
                    self.generate_branch(depth, may_break);
                    continue;
                }
                3 | 4 if may_break => {
                    let condition = self.generate_value(Ty::Bool, 1);
                    self.b.break_unless(condition);
                    continue;
                }
                5 | 6 => {
                    self.generate_store(ty, lanes);
                    continue;
                }
                7 | 8 => self.generate_load(ty, lanes),
                9 => self.generate_shuffle(ty, lanes),
                10 => self.generate_shuffle(Ty::Bool, lanes),
                11 => self.generate_boolean_prim(lanes),
                12..=14 => self.generate_conversion(ty, lanes),
                _ if ty.is_float() => self.generate_float_prim(ty, lanes),
                _ => self.generate_integer_prim(ty, lanes),
            };
            self.visible.push(result);
            if self.rng.u8(0..4) > 0 {
                self.log_value(result);
            }
        }
    }

    fn generate_loop(&mut self, depth: usize) {
        let inits: Vec<Reg> = (0..self.rng.usize(0..4)).map(|_| choose(&mut self.rng, &self.visible)).collect();
        let (start, end) = (self.generate_small_index(), self.b.int(Ty::I64, self.rng.i64(0..8)));
        let end = if self.rng.bool() { end } else { self.b.range().1 };
        let outer = self.visible.len();
        let (index, carries) = self.b.begin_for(start, end, self.rng.i64(1..3), &inits);
        self.visible.extend(carries.iter().chain([&index]));
        self.generate_statements(6, depth + 1, carries.is_empty());
        let next = |&carry: &Reg| {
            let (ty, other) = (self.b.ty(carry), self.generate_value(self.b.ty(carry), self.b.lanes(carry)));
            if self.rng.bool() { other } else { self.b.prim(if ty == Ty::Bool { Xor } else { Sub }, &[other, carry]) }
        };
        let nexts: Vec<Reg> = carries.iter().map(next).collect();
        self.generate_statements(2, depth + 1, false);
        self.b.end_for(&nexts);
        self.visible.truncate(outer);
        self.visible.extend(&carries);
        carries.into_iter().for_each(|carry| self.log_value(carry));
    }

    fn generate_branch(&mut self, depth: usize, may_break: bool) {
        let (condition, outer) = (self.generate_value(Ty::Bool, 1), self.visible.len());
        let [then, otherwise] = [3, self.rng.usize(0..3)].map(|count| {
            self.b.begin_block();
            self.generate_statements(count, depth + 1, may_break);
            self.visible.truncate(outer);
            self.b.end_block()
        });
        self.b.branch(condition, then, otherwise);
    }

    fn generate_value(&mut self, ty: Ty, lanes: u32) -> Reg {
        let fits = |&reg: &Reg| self.b.ty(reg) == ty && self.b.lanes(reg) == lanes;
        let candidates: Vec<Reg> = self.visible.iter().copied().filter(fits).collect();
        let value = match self.rng.u8(0..10) {
            0 => self.b.constant(ty, generate_bits(&mut self.rng, ty)),
            1 if lanes > 1 => self.generate_value(ty, 1),
            2 if ty != Ty::Bool && !ty.is_float() => self.b.lane_index(ty, lanes),
            3.. if !candidates.is_empty() => choose(&mut self.rng, &candidates),
            _ if ty == Ty::Bool => {
                let (a, b) = (self.generate_input(self.types[0], lanes), self.generate_input(self.types[0], lanes));
                self.b.prim(Lt, &[a, b])
            }
            _ => self.generate_input(ty, lanes),
        };
        self.b.splat(value, lanes)
    }

    fn generate_values<const N: usize>(&mut self, ty: Ty, lanes: u32) -> [Reg; N] {
        [(); N].map(|()| self.generate_value(ty, lanes))
    }

    fn generate_input(&mut self, ty: Ty, lanes: u32) -> Reg {
        let index = self.b.int(Ty::I64, self.rng.i64(0..ELEMENT_COUNT as i64 - 64));
        let input = self.b.load_unhoisted(Access::dense(get_array(ty), index), ty, lanes);
        self.visible.push(input);
        input
    }

    /// From 0 to 3.
    fn generate_small_index(&mut self) -> Reg {
        let operands = [self.generate_value(Ty::I64, 1), self.b.int(Ty::I64, 3)];
        self.b.prim(And, &operands)
    }

    /// An access for `values` values per lane. Its lanes may overlap only if `values` is 0.
    fn generate_access(&mut self, ty: Ty, lanes: u32, values: i64) -> Access {
        let local =
            self.local.filter(|&(_, local_type)| local_type == ty && lanes <= 6 && values <= 2 && self.rng.bool());
        let spread = if local.is_some() {
            AccessPattern::Stride(self.rng.i64(values..4))
        } else if self.rng.u8(0..4) == 0 {
            let ty = choose(&mut self.rng, &[Ty::I32, Ty::I64]);
            let distinct = if values == 0 { self.generate_value(ty, lanes) } else { self.b.lane_index(ty, lanes) };
            let steps = [(And, 63), (Xor, self.rng.i64(0..64)), (Sub, 30), (Mul, values + 1)];
            AccessPattern::Offsets(steps.into_iter().fold(distinct, |offsets, (prim, constant)| {
                let constant = self.b.int(ty, constant);
                self.b.prim(prim, &[offsets, constant])
            }))
        } else {
            let stride = choose(&mut self.rng, &[0, 1, 1, 1, 2, 3, 4, 5, 8, 9, 25]).max(values);
            AccessPattern::Stride(stride * choose(&mut self.rng, &[1, 1, -1]))
        };
        let middle =
            self.b.int(Ty::I64, self.rng.i64(0..2) + if local.is_some() { 0 } else { ELEMENT_COUNT as i64 / 2 });
        let shift = if self.rng.bool() { self.generate_small_index() } else { self.b.int(Ty::I64, 0) };
        let count = (self.rng.u8(0..3) == 0).then(|| {
            let min_count =
                self.b.int(Ty::I64, self.rng.i64(1..=lanes.into()) + choose(&mut self.rng, &[0, 0, 0, 1 << 32]));
            self.b.prim(Add, &[min_count, shift])
        });
        let mask = (self.rng.u8(0..3) == 0).then(|| self.generate_value(Ty::Bool, lanes));
        let memory = local.map_or(get_array(ty), |(memory, _)| memory);
        Access { memory, index: self.b.prim(Add, &[middle, shift]), pattern: spread, count, mask }
    }

    fn generate_load(&mut self, ty: Ty, lanes: u32) -> Reg {
        let access = self.generate_access(ty, lanes, 0);
        self.b.load_unhoisted(access, ty, lanes)
    }

    fn generate_store(&mut self, ty: Ty, lanes: u32) {
        let values: Vec<Reg> =
            (0..choose(&mut self.rng, &[1, 1, 2, 3])).map(|_| self.generate_value(ty, lanes)).collect();
        let values: Vec<Reg> = values.into_iter().map(|value| self.canonicalize_nan(value)).collect();
        let access = self.generate_access(ty, lanes, values.len() as i64);
        self.b.store(access, &values);
    }

    fn log_value(&mut self, value: Reg) {
        let value = if self.b.ty(value) == Ty::Bool { self.b.prim(UCast(Ty::I8), &[value]) } else { value };
        let (value, bytes) = (self.canonicalize_nan(value), self.b.ty(value).bytes());
        let index = self.b.int(Ty::I64, (self.logged_bytes / bytes) as i64);
        self.logged_bytes += (self.b.lanes(value) as usize * bytes).next_multiple_of(8);
        assert!(self.logged_bytes <= LOG_BYTES);
        self.b.store(Access::dense(MemoryRef::Arg(STORED_TYPES.len() as u32), index), &[value]);
    }

    /// Replaces every NaN by the canonical NaN.
    fn canonicalize_nan(&mut self, value: Reg) -> Reg {
        let ty = self.b.ty(value);
        if !ty.is_float() {
            return value;
        }
        let operands = [self.b.prim(Ne, &[value, value]), self.b.float(ty, f64::NAN), value];
        self.b.prim(Select, &operands)
    }

    fn generate_shuffle(&mut self, ty: Ty, lanes: u32) -> Reg {
        let source_lane_count = self.lanes[self.rng.usize(1..3)];
        let ([a, b], first, is_contiguous) =
            (self.generate_values(ty, source_lane_count), self.rng.u32(..source_lane_count), self.rng.bool());
        let choose_lane = |lane| {
            if is_contiguous { (first + lane) % (2 * source_lane_count) } else { self.rng.u32(..2 * source_lane_count) }
        };
        let lane_indices: Vec<u32> = (0..lanes).map(choose_lane).collect();
        self.b.shuffle(a, b, lane_indices)
    }

    fn generate_boolean_prim(&mut self, lanes: u32) -> Reg {
        let operands: [Reg; 3] = self.generate_values(Ty::Bool, lanes);
        match choose(&mut self.rng, &[And, Or, Xor, Eq, Ne, Select, UCast(self.types[1])]) {
            Select => self.b.prim(Select, &operands),
            prim @ UCast(_) => self.b.prim(prim, &operands[..1]),
            prim => self.b.prim(prim, &operands[..2]),
        }
    }

    fn generate_integer_prim(&mut self, ty: Ty, lanes: u32) -> Reg {
        const PRIMS: [Prim; 26] = [
            Add, Sub, Mul, Div, Rem, UDiv, URem, Min, Max, UMin, UMax, Eq, Ne, Lt, Le, ULt, ULe, And, Or, Xor, Shl,
            LShr, AShr, Popcount, Clz, Select,
        ];
        let [a, b] = self.generate_values(ty, lanes);
        let prim = choose(&mut self.rng, &PRIMS);
        let operands = match prim {
            Popcount | Clz => vec![a],
            Select => vec![self.generate_value(Ty::Bool, lanes), a, b],
            Div | Rem | UDiv | URem => {
                // Only 0 and -1 are below 2 once 1 is added.
                let (one, two) = (self.b.int(ty, 1), self.b.int(ty, 2));
                let successor = self.b.prim(Add, &[b, one]);
                let undefined = self.b.prim(ULt, &[successor, two]);
                vec![a, self.b.prim(Select, &[undefined, two, b])]
            }
            _ => vec![a, b],
        };
        self.b.prim(prim, &operands)
    }

    fn generate_float_prim(&mut self, ty: Ty, lanes: u32) -> Reg {
        let slow_path =
            SlowPath(choose(&mut self.rng, &[LibmCall::Sin, LibmCall::Cos, LibmCall::Tan, LibmCall::Remainder]));
        let prims = [
            Add, Sub, Mul, Div, Min, Max, Eq, Ne, Lt, Le, Neg, Abs, Sqrt, Floor, Ceil, Trunc, RoundEven, Fma, Select,
            slow_path,
        ];
        let [a, b, c] = self.generate_values(ty, lanes);
        let prim = choose(&mut self.rng, &prims);
        let operands = match prim {
            Neg | Abs | Sqrt | Floor | Ceil | Trunc | RoundEven => vec![a],
            Fma => vec![a, b, c],
            SlowPath(LibmCall::Remainder) => vec![self.generate_value(Ty::Bool, lanes), a, b, c],
            Select | SlowPath(_) => vec![self.generate_value(Ty::Bool, lanes), a, b],
            _ => vec![a, b],
        };
        self.b.prim(prim, &operands)
    }

    fn generate_conversion(&mut self, from: Ty, lanes: u32) -> Reg {
        let (a, to, signed) = (self.generate_value(from, lanes), choose(&mut self.rng, &STORED_TYPES), self.rng.bool());
        let mut a = self.canonicalize_nan(a);
        let prim = match (self.rng.u8(0..4), from) {
            (0, Ty::I16) => FromHalf,
            (0, Ty::F32) => ToHalf,
            (1, Ty::I32) => Bitcast(Ty::F32),
            (1, Ty::I64) => Bitcast(Ty::F64),
            (1, Ty::F32) => Bitcast(Ty::I32),
            (1, Ty::F64) => Bitcast(Ty::I64),
            _ if signed => Cast(to),
            _ => UCast(to),
        };
        if matches!(prim, Cast(_) | UCast(_)) && from.is_float() && !to.is_float() {
            let limit = self.b.float(from, 2f64.powi(to.bits() as i32 - i32::from(signed)));
            let magnitude = self.b.prim(Abs, &[a]);
            let fits = self.b.prim(Lt, &[magnitude, limit]);
            let zero = self.b.float(from, 0.0);
            a = self.b.prim(Select, &[fits, if signed { a } else { magnitude }, zero]);
        }
        self.b.prim(prim, &[a])
    }
}

fn get_array(ty: Ty) -> MemoryRef {
    MemoryRef::Arg(STORED_TYPES.iter().position(|&stored| stored == ty).expect("the type can be stored") as u32)
}
