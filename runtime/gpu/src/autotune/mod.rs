//! Chooses an implementation for each library call of a plan.
//!
//! A library offers *candidates*. Each runs on random operands, and is dropped unless its result agrees with that of
//! generated kernels. The rest are timed within a budget, and the fastest is cached in the process and on disk.

mod fallback;
mod tensor_cores;
mod trial;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ferro_backend::{Error, Result};
use ferro_gpu_compiler::{GpuInfo, Plan, VendorCall, Work};
use ferro_schedule::visit_steps;
use ferro_trace::warn_once;
use once_cell::sync::Lazy;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use self::fallback::{CommandWithFallback, ReferencePlan};
use self::trial::{Trial, Verdict};
use crate::device::{Command, LibraryCandidates, LoadedKernel};
use crate::gpu::Gpu;
use crate::toolchain::DiskCache;

/// Once a call has a verified candidate, no further one is tried after this time for the call, or for the program.
const CALL_BUDGET: Duration = Duration::from_millis(50);
const PROGRAM_BUDGET: Duration = Duration::from_secs(1);
/// A candidate replaces one that its library ranks higher only below this fraction of its time, which exceeds the noise.
const MAX_TIME_RATIO: f64 = 0.97;

/// The name under which the tests of tensor cores are cached, as calls with one candidate.
const TENSOR_CORES: &str = concat!("Ferro ", env!("CARGO_PKG_VERSION"));

/// The index of the chosen candidate, or `None` if all were dropped. Devices of one model share their choices.
static CHOICES: Mutex<BTreeMap<String, Option<usize>>> = Mutex::new(BTreeMap::new());
/// Has only successful choices, so that each process reports a failure.
static STORED_CHOICES: Lazy<Option<DiskCache>> = Lazy::new(|| DiskCache::open("autotune"));

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum TuningMode {
    /// Takes the first candidate without running it.
    Off,
    /// Takes the first candidate that agrees, so the choice does not depend on timing.
    Verify,
    Time,
}

pub type LibraryCommands = FxHashMap<VendorCall, Arc<dyn Command>>;
type Choice = Option<(usize, Arc<dyn Command>)>;

/// The state of the library calls during the compilation of one program.
pub struct LibraryTuner<'a> {
    gpu: &'a Arc<Gpu>,
    mode: TuningMode,
    /// `None` for a call that no library implements, or whose candidates were all dropped.
    candidates: RefCell<FxHashMap<VendorCall, Option<LibraryCandidates>>>,
    /// Those of the device, without tensor cores once they have failed a test.
    pub limits: GpuInfo,
    pub commands: LibraryCommands,
    /// Keeps them in the kernel cache until the program is loaded.
    loaded_kernels: Vec<Arc<dyn LoadedKernel>>,
    remaining_budget: Duration,
}

impl<'a> LibraryTuner<'a> {
    pub fn new(gpu: &'a Arc<Gpu>, mode: TuningMode) -> Self {
        let (candidates, commands, loaded_kernels) = Default::default();
        Self {
            gpu,
            mode,
            limits: gpu.device.properties().limits.clone(),
            candidates,
            commands,
            loaded_kernels,
            remaining_budget: PROGRAM_BUDGET,
        }
    }

    pub fn has_candidates(&self, call: &VendorCall) -> bool {
        let list_candidates = || {
            let is_dropped = |candidates: &LibraryCandidates| {
                CHOICES.lock().get(&self.make_key(call, &candidates.library)) == Some(&None)
            };
            self.gpu.device.list_candidates(call).filter(|candidates| !is_dropped(candidates))
        };
        self.candidates.borrow_mut().entry(call.clone()).or_insert_with(list_candidates).is_some()
    }

    /// Adds a command for each library call of `plan`. Returns false if some call has none, or if tensor cores fail
    /// their test; `plan` must then be made again.
    pub fn choose_commands(&mut self, plan: &Plan) -> Result<bool> {
        let mut calls: Vec<&VendorCall> = Vec::new();
        visit_steps(&plan.schedule.steps, &mut |step, _| {
            if let Some(Work::Library(call)) = step.work()
                && !self.commands.contains_key(call)
                && !calls.contains(&call)
            {
                calls.push(call);
            }
        });
        let (mut pending, mut is_complete) = (Vec::new(), true);
        for call in calls {
            let candidates = self.candidates.get_mut().insert(call.clone(), None).flatten();
            let candidates = candidates.expect("a plan has only the calls that were accepted");
            match self.find_cached_choice(call, &candidates) {
                None if self.mode != TuningMode::Off && trial::can_verify(call) => {
                    pending.push((call, candidates, ReferencePlan::new(self.gpu, call, false)?));
                }
                cached => {
                    let choice = cached.or_else(|| build_candidates(&candidates).next());
                    is_complete &= self.record_choice(call, candidates, choice);
                }
            }
        }
        let mut tests = Vec::new();
        for call in tensor_cores::list_test_calls(plan).into_iter().filter(|_| self.mode != TuningMode::Off) {
            let key = self.make_key(&call, TENSOR_CORES);
            match find_cached_index(&key) {
                Some(index) => self.limits.has_tensor_cores &= index.is_some(),
                None => {
                    let plans =
                        [ReferencePlan::new(self.gpu, &call, false)?, ReferencePlan::new(self.gpu, &call, true)?];
                    tests.push((call, key, plans));
                }
            }
        }
        // One parallel compilation for the program and the references. Loading each again reports any error.
        let references = pending.iter().map(|entry| &entry.2).chain(tests.iter().flat_map(|test| &test.2));
        let sources = Vec::from_iter(references.flat_map(|reference| &reference.plan.kernels));
        if !sources.is_empty() {
            let kernels = self.gpu.kernels.load_all(&*self.gpu.device, plan.kernels.iter().chain(sources));
            self.loaded_kernels.extend(kernels.into_iter().flatten());
        }
        for (call, key, plans) in tests {
            let verdict = tensor_cores::verify_test_call(self.gpu, &call, &plans);
            let has_passed = matches!(verdict, Ok(Verdict::Agrees));
            if !has_passed {
                warn_once!("generated kernels do not use tensor cores, which fail on {call:?}: {verdict:?}");
            }
            self.limits.has_tensor_cores &= has_passed;
            if verdict.is_ok() {
                cache_index(key, has_passed.then_some(0));
            }
        }
        is_complete &= self.limits.has_tensor_cores || tensor_cores::list_test_calls(plan).is_empty();
        for (call, candidates, reference) in pending {
            let choice = match Trial::new(self.gpu, call, &reference) {
                Ok(trial) => {
                    let choice = self.run_trials(call, &candidates, &trial);
                    cache_index(self.make_key(call, &candidates.library), choice.as_ref().map(|choice| choice.0));
                    choice
                }
                Err(error) => {
                    warn_once!("cannot verify {} for {call:?}, so it is used unverified: {error}", candidates.library);
                    build_candidates(&candidates).next()
                }
            };
            is_complete &= self.record_choice(call, candidates, choice);
        }
        Ok(is_complete)
    }

    /// Returns whether there is a choice.
    fn record_choice(&mut self, call: &VendorCall, candidates: LibraryCandidates, choice: Choice) -> bool {
        let Some((_, command)) = choice else { return false };
        self.commands.insert(call.clone(), Arc::new(CommandWithFallback::new(self.gpu, call, command)));
        self.candidates.get_mut().insert(call.clone(), Some(candidates));
        true
    }

    fn run_trials(&mut self, call: &VendorCall, candidates: &LibraryCandidates, trial: &Trial<'_>) -> Choice {
        let library = &candidates.library;
        let is_verified = |(index, command): &(usize, Arc<dyn Command>)| {
            let verdict = trial.verify(&**command).unwrap_or_else(|error| Verdict::Fails(error.to_string()));
            match &verdict {
                Verdict::Agrees => {}
                Verdict::LosesNan => log::debug!("candidate {index} of {library} for {call:?} does not propagate NaN"),
                Verdict::Fails(cause) => warn_once!("candidate {index} of {library} for {call:?} is dropped: {cause}"),
            }
            verdict == Verdict::Agrees
        };
        let mut remaining = build_candidates(candidates);
        let (mut best, mut best_time) = (remaining.find(is_verified)?, None);
        let (start, budget) = (Instant::now(), CALL_BUDGET.min(self.remaining_budget));
        while self.mode == TuningMode::Time
            && start.elapsed() < budget
            && let Some(candidate) = remaining.next()
        {
            let measure = |command: &Arc<dyn Command>| trial.measure_seconds(&**command).unwrap_or(f64::INFINITY);
            let time_to_beat = MAX_TIME_RATIO * *best_time.get_or_insert_with(|| measure(&best.1));
            if is_verified(&candidate)
                && let time = measure(&candidate.1)
                && time < time_to_beat
            {
                (best, best_time) = (candidate, Some(time));
            }
        }
        self.remaining_budget = self.remaining_budget.saturating_sub(start.elapsed());
        log::debug!("chose candidate {} of {library} for {call:?}, which takes {best_time:?} seconds", best.0);
        Some(best)
    }

    fn make_key(&self, call: &VendorCall, library: &str) -> String {
        let properties = self.gpu.device.properties();
        format!("{} {:?} {library} {:?} {call:?}", properties.name, properties.limits, self.mode)
    }

    fn find_cached_choice(&self, call: &VendorCall, candidates: &LibraryCandidates) -> Choice {
        let index = find_cached_index(&self.make_key(call, &candidates.library))??;
        Some((index, candidates.builders.get(index)?().ok()?))
    }
}

/// The entry of [`CHOICES`] or of [`STORED_CHOICES`].
fn find_cached_index(key: &str) -> Option<Option<usize>> {
    let read_stored = || Some(usize::from_le_bytes(STORED_CHOICES.as_ref()?.read_image(key)?.try_into().ok()?));
    CHOICES.lock().get(key).copied().or_else(|| read_stored().map(Some))
}

fn cache_index(key: String, index: Option<usize>) {
    if let Some((cache, index)) = STORED_CHOICES.as_ref().zip(index) {
        cache.write_image(&key, &index.to_le_bytes());
    }
    CHOICES.lock().insert(key, index);
}

/// Lazily builds the candidates, with their indices. A library may list one that it then finds unsupported.
fn build_candidates(candidates: &LibraryCandidates) -> impl Iterator<Item = (usize, Arc<dyn Command>)> {
    candidates.builders.iter().enumerate().filter_map(|(index, build)| {
        let report = |error: &Error| log::debug!("candidate {index} of {} is unsupported: {error}", candidates.library);
        Some((index, build().inspect_err(report).ok()?))
    })
}
