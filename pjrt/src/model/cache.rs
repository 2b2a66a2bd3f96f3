//! The executables of a model, by the shapes of its inputs.

use std::collections::HashMap;
use std::sync::Arc;

use ferro_frontend::Argument;
use once_cell::sync::OnceCell;
use parking_lot::Mutex;

use crate::{LoadedExecutable, Result};

const DEFAULT_CAPACITY: usize = 256;

#[derive(Clone)]
pub struct CachedProgram {
    /// The hash of the StableHLO that was compiled.
    pub program_hash: u128,
    pub executable: Arc<LoadedExecutable>,
}

/// A least-recently-used cache. Its lock is not held during a compilation, so only callers with the same key wait.
pub struct ProgramCache {
    pub capacity: usize,
    state: Mutex<CacheState>,
}

#[derive(Default)]
struct CacheState {
    entries: HashMap<Vec<Argument>, CacheEntry>,
    lookup_count: u64,
}

#[derive(Default)]
struct CacheEntry {
    program: Arc<OnceCell<CachedProgram>>,
    last_lookup: u64,
}

impl Default for ProgramCache {
    fn default() -> Self {
        Self { capacity: DEFAULT_CAPACITY, state: Mutex::default() }
    }
}

impl ProgramCache {
    pub fn get_or_compile(
        &self,
        key: &[Argument],
        compile: impl FnOnce() -> Result<CachedProgram>,
    ) -> Result<CachedProgram> {
        let cell = {
            let CacheState { entries, lookup_count } = &mut *self.state.lock();
            *lookup_count += 1;
            let entry = match entries.get_mut(key) {
                Some(entry) => entry,
                None => entries.entry(key.into()).or_default(),
            };
            entry.last_lookup = *lookup_count;
            Arc::clone(&entry.program)
        };
        if let Some(program) = cell.get() {
            return Ok(program.clone());
        }
        let program = cell.get_or_try_init(compile).cloned();
        let entries = &mut self.state.lock().entries;
        if program.is_err() {
            entries.remove(key);
        }
        while entries.len() > self.capacity {
            let oldest = entries.values().map(|entry| entry.last_lookup).min();
            entries.retain(|_, entry| Some(entry.last_lookup) != oldest);
        }
        program
    }

    /// The compiled programs, in the order of their hashes.
    pub fn list_programs(&self) -> Vec<CachedProgram> {
        let mut programs: Vec<_> =
            self.state.lock().entries.values().filter_map(|entry| entry.program.get().cloned()).collect();
        programs.sort_by_key(|program| program.program_hash);
        programs
    }
}
