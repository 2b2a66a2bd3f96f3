//! A plan that is bound and ready to run.

use ferro_cpu_compiler::{Plan, Work, optimize_graph, plan_graph};
use ferro_ir::Module;
use ferro_schedule::{Action, Buffer, BufferKind, GraphCost, LoopBound, Step, StepRunner as _, visit_steps};
use ferro_system::{memory, pool};
use ferro_target::CpuInfo;
use ferro_trace::trace_stage;
use smallvec::SmallVec;

use crate::bindings::Bindings;
use crate::dump::Dump;
use crate::profile::Profile;
use crate::run::{Addresses, Run};
use crate::thread_tuner::ThreadCountTuner;
use crate::{Error, ErrorKind, Host, Options, ParamPacker, RunContext, StoredCode};

/// A shorter program uses no threads, so it needs no tuner and does not count against the cores of other callers.
const MIN_THREADED_NANOSECONDS: f64 = 10e3;
/// A cache line, and the widest vector.
const ALIGNMENT: usize = 64;

/// A compiled program. It may run on any number of threads at once.
pub struct CpuProgram {
    plan: Plan,
    bindings: Bindings,
    stats: ScheduleStats,
    graph_cost: GraphCost,
    /// The contents of the derived buffers, which the plan's initializers compute from constants once. Their offsets
    /// are in `stats.offsets`.
    derived_memory: Vec<u8>,
    tuner: Option<ThreadCountTuner>,
    profile: Profile,
    #[cfg(feature = "llvm")]
    tiering: crate::native::TieringPolicy,
}

/// Totals over all steps, in which a loop of unknown length counts once.
#[derive(Default)]
struct ScheduleStats {
    /// The buffers that steps reference, each with its offset in the arena or in the derived memory.
    offsets: Vec<(Buffer, usize)>,
    derived_bytes: usize,
    bytes_accessed: f64,
    nanoseconds: f64,
    has_conditional_loop: bool,
    has_host_call: bool,
}

impl ScheduleStats {
    fn new(plan: &Plan) -> Self {
        let (mut stats, buffers, mut referenced) = (Self::default(), &plan.schedule.buffers, Vec::new());
        visit_steps(&plan.schedule.steps, &mut |step, run_count| {
            referenced.extend(step.list_accesses().map(|arg| arg.buffer));
            let bytes = run_count * step.args.iter().map(|arg| buffers.bytes(arg.buffer) as f64).sum::<f64>();
            match (&step.action, step.work()) {
                (_, Some(Work::View(_))) | (Action::Case(_) | Action::Concurrent(_), _) => {}
                (Action::While { bound, .. }, _) => stats.has_conditional_loop |= bound.condition().is_some(),
                (_, None) => {
                    stats.bytes_accessed += bytes;
                    stats.nanoseconds += bytes / CpuInfo::MEMORY_BYTES_PER_NANOSECOND;
                }
                (_, Some(work)) => {
                    stats.bytes_accessed += bytes;
                    stats.nanoseconds += run_count * work.estimate_nanoseconds().unwrap_or(0.0);
                    stats.has_conditional_loop |= matches!(work, Work::FusedLoop(_, LoopBound::Conditional(_)));
                    stats.has_host_call |= matches!(work, Work::HostCall(_));
                }
            }
        });
        referenced.extend(plan.schedule.initializers.iter().flat_map(Step::list_accesses).map(|arg| arg.buffer));
        referenced.sort_unstable();
        referenced.dedup();
        for buffer in referenced {
            stats.offsets.push((buffer, plan.arena.offsets[buffer.index()].unwrap_or(stats.derived_bytes)));
            if *buffers.kind(buffer) == BufferKind::Derived {
                stats.derived_bytes += buffers.bytes(buffer).next_multiple_of(ALIGNMENT);
            }
        }
        stats
    }
}

impl CpuProgram {
    pub fn compile(module: &Module, options: &Options, host: &dyn Host) -> Result<Self, Error> {
        let (cpu, enabled) = (&options.cpu, options.optimizations);
        if !CpuInfo::detect().isa.includes(cpu.isa) {
            let message =
                format!("this processor has {:?}, and cannot run code for {:?}", CpuInfo::detect().isa, cpu.isa);
            return Err(Error { kind: ErrorKind::Unsupported, message });
        }
        let mut dump = options.dump_directory.as_deref().map(|directory| Dump::new(directory, module));
        let mut observe =
            |pass: &str, func: &ferro_ir::Func| dump.iter_mut().for_each(|dump| dump.add_pass(pass, func));
        let module = trace_stage("passes", || optimize_graph(module, cpu, enabled, &mut observe))
            .map_err(ferro_cpu_compiler::Error::from)?;
        let plan = trace_stage("schedule", || plan_graph(&module, cpu, enabled))?;
        let program = trace_stage("bind", || Self::bind(plan, &module, options, host))?;
        dump.map_or(Ok(()), |dump| dump.write(&module, &program.plan, &program.bindings))?;
        Ok(program)
    }

    fn bind(plan: Plan, module: &Module, options: &Options, host: &dyn Host) -> Result<Self, Error> {
        let (bindings, stats) = (Bindings::new(&plan, options, host)?, ScheduleStats::new(&plan));
        let is_tuned =
            pool::get_thread_count() > 1 && stats.nanoseconds > MIN_THREADED_NANOSECONDS && !stats.has_host_call;
        let mut derived_memory = if stats.derived_bytes > 0 {
            memory::allocate_zeroed_vec(stats.derived_bytes + ALIGNMENT)
        } else {
            Vec::new()
        };
        let derived = derived_memory.as_mut_ptr();
        let program = Self {
            tuner: is_tuned.then(ThreadCountTuner::new),
            profile: Profile::new(&module.name),
            graph_cost: GraphCost::from_func(&module.main),
            #[cfg(feature = "llvm")]
            tiering: crate::native::TieringPolicy::new(&plan, &bindings),
            plan,
            bindings,
            stats,
            derived_memory,
        };
        if !program.plan.schedule.initializers.is_empty() {
            let addresses = program.locate_buffers(derived, |_, _| std::ptr::null_mut());
            // SAFETY: initializers read only constants and write only derived buffers, which nothing else accesses yet.
            let mut run = unsafe { Run::new(&program.bindings, &program.plan.schedule.buffers, addresses, &()) };
            run.run_steps(&program.plan.schedule.initializers)?;
        }
        Ok(program)
    }

    /// The machine code of the program's kernels, for [`StoredCode::deserialize`]. With LLVM, this waits until all are
    /// compiled.
    pub fn serialize_code(&self) -> Vec<u8> {
        StoredCode::serialize(&self.bindings.list_codes(), self.plan.cpu.isa)
    }

    pub fn scratch_bytes(&self) -> usize {
        self.plan.arena.bytes
    }

    /// One for each parameter that [`Self::run`] accepts after those of the module.
    pub fn create_param_packers(&self) -> Vec<ParamPacker> {
        self.plan.cached_operands.iter().map(ParamPacker::new).collect()
    }

    /// The operations of the optimised graph, and the bytes that the steps read and write.
    pub fn cost(&self) -> GraphCost {
        GraphCost { bytes_accessed: self.stats.bytes_accessed, ..self.graph_cost }
    }

    /// The time on one thread, unless that depends on the data or on the host.
    pub fn estimate_nanoseconds(&self) -> Option<f64> {
        (!self.stats.has_conditional_loop && !self.stats.has_host_call).then_some(self.stats.nanoseconds)
    }

    /// Whether the data decide the trip count of some loop.
    pub fn has_unbounded_loop(&self) -> bool {
        self.stats.has_conditional_loop
    }

    /// Runs the program. `context` is passed on to the handlers of host calls.
    ///
    /// # Safety
    /// Each pointer is to an array of the module's type for it, aligned to its elements, and `scratch` is to
    /// [`CpuProgram::scratch_bytes`] aligned to 64. Nothing else accesses the results and the scratch, or writes the
    /// parameters, meanwhile. For each of the module's aliases, the parameter and the result are the same memory.
    /// Any further parameter is null, or what its [`ParamPacker`] wrote for the same contents.
    pub unsafe fn run(
        &self,
        params: &[*const u8],
        results: &[*mut u8],
        scratch: *mut u8,
        context: &dyn RunContext,
    ) -> Result<(), Error> {
        // SAFETY: the caller guarantees the arrays and the size of `scratch`, and the arena gives disjoint ranges to
        // the temporaries that are live together.
        unsafe { self.run_with(params, results, |offset, _| scratch.wrapping_add(offset), context) }
    }

    /// As [`CpuProgram::run`], but `locate_temporary` gives the address of each temporary from its offset and its size.
    ///
    /// # Safety
    /// As for [`CpuProgram::run`]. Temporaries overlap only where they would in the scratch.
    #[inline]
    pub unsafe fn run_with(
        &self,
        params: &[*const u8],
        results: &[*mut u8],
        mut locate_temporary: impl FnMut(usize, usize) -> *mut u8,
        context: &dyn RunContext,
    ) -> Result<(), Error> {
        let (steps, buffers) = (&self.plan.schedule.steps, &self.plan.schedule.buffers);
        let addresses = self.locate_buffers(self.derived_memory.as_ptr().cast_mut(), |buffer, offset| {
            match *buffers.kind(buffer) {
                BufferKind::Param(index) => params.get(index).map_or(std::ptr::null_mut(), |param| param.cast_mut()),
                BufferKind::Result(index) => results[index],
                _ => locate_temporary(offset, buffers.bytes(buffer)),
            }
        });
        let is_long = self.estimate_nanoseconds().is_none_or(|nanoseconds| nanoseconds > MIN_THREADED_NANOSECONDS);
        let _caller = is_long.then(pool::register_caller);
        // SAFETY: every buffer has memory of its size. The steps write no constant, no derived buffer, and no parameter
        // that a result does not alias.
        let mut run = unsafe { Run::new(&self.bindings, buffers, addresses, context) };
        run.tracer = self.profile.start_tracer(steps, buffers);
        #[cfg(feature = "llvm")]
        let _timer = self.tiering.start_timer();
        match &self.tuner {
            Some(tuner) => tuner.run(|| run.run_steps(steps)),
            None => run.run_steps(steps),
        }
    }

    /// `derived` is the start of the derived memory. `locate` returns the address of each parameter, result and
    /// temporary.
    #[inline]
    fn locate_buffers(&self, derived: *mut u8, mut locate: impl FnMut(Buffer, usize) -> *mut u8) -> Addresses {
        let buffers = &self.plan.schedule.buffers;
        let mut addresses = SmallVec::from_elem(std::ptr::null_mut(), buffers.all().len());
        for &(buffer, offset) in &self.stats.offsets {
            addresses[buffer.index()] = match buffers.kind(buffer) {
                BufferKind::Constant(literal) => literal.bytes.as_ptr().cast_mut(),
                BufferKind::Derived => derived.wrapping_add(derived.align_offset(ALIGNMENT) + offset),
                BufferKind::View => continue,
                BufferKind::Param(_) | BufferKind::Result(_) | BufferKind::Temporary => locate(buffer, offset),
            };
        }
        addresses
    }
}
