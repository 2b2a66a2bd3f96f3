//! The kernels that are loaded on one device, and the parallel compilation of missing ones.

use std::cmp::Reverse;
use std::num::NonZero;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock, Weak};
use std::thread;

use ferro_backend::{Error, Result};
use ferro_gpu_compiler::KernelSource;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use xxhash_rust::xxh3::xxh3_128;

use crate::device::{GpuDevice, LoadedKernel};

/// NVRTC and hiprtc recurse deeply.
const COMPILER_STACK_BYTES: usize = 32 << 20;

/// Keyed by the hash of the source text. A kernel stays loaded while some executable uses it.
#[derive(Default)]
pub struct KernelCache(Mutex<FxHashMap<u128, Weak<dyn LoadedKernel>>>);

impl KernelCache {
    /// Returns a kernel for each of `sources`, and compiles on `device` those that are not cached.
    pub fn load_all<'a>(
        &self,
        device: &dyn GpuDevice,
        sources: impl IntoIterator<Item = &'a KernelSource>,
    ) -> Result<Vec<Arc<dyn LoadedKernel>>> {
        let (mut keys, mut found, mut missing) = (Vec::new(), FxHashMap::default(), FxHashMap::default());
        for source in sources {
            let key = xxh3_128(source.text.as_bytes());
            keys.push(key);
            match self.0.lock().get(&key).and_then(Weak::upgrade) {
                Some(kernel) => _ = found.insert(key, kernel),
                None => _ = missing.insert(key, source),
            }
        }
        // The longest compilations start first, so that the threads finish together.
        let mut missing = Vec::from_iter(missing);
        missing.sort_by_key(|(_, source)| Reverse(source.text.len()));
        let new = compile_in_parallel(&missing, |&(key, source)| Ok((key, device.load_kernel(source)?)));
        found.extend(new.inspect_err(|error| ferro_trace::warn_once!("cannot compile a kernel: {error}"))?);
        let loaded = Vec::from_iter(keys.iter().map(|key| found[key].clone()));
        let mut kernels = self.0.lock();
        if kernels.len() + keys.len() > kernels.capacity() {
            kernels.retain(|_, kernel| kernel.strong_count() > 0);
        }
        kernels.extend(keys.into_iter().zip(loaded.iter().map(Arc::downgrade)));
        Ok(loaded)
    }
}

/// Runs `compile` on each of `items`, with one thread per processor.
pub fn compile_in_parallel<T: Sync, R: Send + Sync>(
    items: &[T],
    compile: impl Fn(&T) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    let (next, outcomes) = (AtomicUsize::new(0), Vec::from_iter(items.iter().map(|_| OnceLock::new())));
    let run_worker = || {
        while let index = next.fetch_add(1, Relaxed)
            && let Some(item) = items.get(index)
        {
            outcomes[index].get_or_init(|| Error::catch_panic(|| compile(item)));
        }
    };
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().map_or(1, NonZero::get).min(items.len()) {
            // One thread suffices. If none starts, the missing results become errors below.
            _ = thread::Builder::new().stack_size(COMPILER_STACK_BYTES).spawn_scoped(scope, run_worker);
        }
    });
    let make_spawn_error = || Err(Error::exhausted("cannot start a thread to compile kernels"));
    outcomes.into_iter().map(|outcome| outcome.into_inner().unwrap_or_else(make_spawn_error)).collect()
}
