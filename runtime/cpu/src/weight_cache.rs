//! The packed forms of arrays that programs use as weights, so that a model's weights are packed once.
//!
//! An array is packed when a second run uses it, since most arrays that are not weights are used once. An entry is shared
//! by all programs, and lives until its array is deleted, donated or exposed, or until memory runs out.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use ferro_backend::LaunchArgument;
use ferro_engine::{PackingKey, ParamPacker};
use ferro_sync::{Mutex, OnceLock};
use rustc_hash::FxHashMap;

use crate::array::{ArrayId, HostBuffer};
use crate::pool::{ALIGNMENT, HostBlock, get_pool};

/// The cache takes at most the process's memory limit divided by this.
const BUDGET_DIVISOR: usize = 8;
/// The arrays that one run packs share blocks of up to this size, so that they are in huge pages. On Zen 3 those raise the
/// rate at which one core streams weights by a third.
const MAX_SHARED_BLOCK_BYTES: usize = 8 << 20;

/// The total size of all `CountedBlock`s.
static CACHED_BYTES: AtomicUsize = AtomicUsize::new(0);

type Entries = FxHashMap<ArrayId, Vec<(PackingKey, PackedArray)>>;

/// Its address stays valid if the cache evicts it.
#[derive(Clone)]
pub struct PackedArray {
    block: Arc<CountedBlock>,
    offset: usize,
}

struct CountedBlock {
    memory: HostBlock,
    bytes: usize,
}

impl PackedArray {
    pub fn get_address(&self) -> *mut u8 {
        self.block.memory.address().0.wrapping_add(self.offset)
    }
}

impl CountedBlock {
    /// `None` if `bytes` exceed the budget or the available memory.
    fn allocate(bytes: usize) -> Option<Self> {
        static BUDGET_BYTES: OnceLock<usize> = OnceLock::new();
        let budget_bytes = *BUDGET_BYTES.get_or_init(|| ferro_system::memory::read_memory_limit() / BUDGET_DIVISOR);
        let memory = (CACHED_BYTES.load(Relaxed) + bytes <= budget_bytes)
            .then(|| HostBlock::allocate(get_pool(), bytes))?
            .ok()?;
        CACHED_BYTES.fetch_add(bytes, Relaxed);
        Some(Self { memory, bytes })
    }
}

impl Drop for CountedBlock {
    fn drop(&mut self) {
        CACHED_BYTES.fetch_sub(self.bytes, Relaxed);
    }
}

fn get_entries() -> &'static Mutex<Entries> {
    static ENTRIES: OnceLock<Mutex<Entries>> = OnceLock::new();
    ENTRIES.get_or_init(|| Mutex::new(Entries::default()))
}

fn find_entry<'a>(entries: &'a Entries, id: ArrayId, key: &PackingKey) -> Option<&'a PackedArray> {
    entries.get(&id)?.iter().find(|entry| entry.0 == *key).map(|entry| &entry.1)
}

/// The result of each of `packers`, if it is cached or is worth caching now.
///
/// # Safety
/// `arguments` are ready, and have the types of the parameters of the program that `packers` belong to.
#[inline]
pub unsafe fn find_or_pack(
    arguments: &[LaunchArgument<HostBuffer>],
    packers: &[ParamPacker],
) -> Vec<Option<PackedArray>> {
    if packers.is_empty() {
        return Vec::new();
    }
    let get_array = |index: usize| &arguments[packers[index].param].array;
    let entries = get_entries().lock();
    let find = |index: usize| find_entry(&entries, get_array(index).get_id_if_reused()?, &packers[index].key).cloned();
    let mut packed = Vec::from_iter((0..packers.len()).map(find));
    drop(entries);

    let is_missing = |&index: &usize| packed[index].is_none() && get_array(index).get_id_if_reused().is_some();
    let mut missing = Vec::from_iter((0..packers.len()).filter(is_missing)).into_iter().peekable();
    while let Some(first) = missing.next() {
        let get_bytes = |index: usize| packers[index].packed_bytes.next_multiple_of(ALIGNMENT);
        let (mut offsets, mut bytes) = (vec![(first, 0)], get_bytes(first));
        while let Some(index) = missing.next_if(|&index| bytes + get_bytes(index) <= MAX_SHARED_BLOCK_BYTES) {
            offsets.push((index, bytes));
            bytes += get_bytes(index);
        }
        let Some(block) = CountedBlock::allocate(bytes).map(Arc::new) else { break };
        for (index, offset) in offsets {
            let (array, entry) = (get_array(index), PackedArray { block: Arc::clone(&block), offset });
            let Ok(source) = array.get_address() else { continue };
            // SAFETY: the caller guarantees the array's type, and this range of `block` is not shared yet.
            unsafe { packers[index].pack(source, entry.get_address()) };
            insert_entry(array, &packers[index].key, &entry);
            packed[index] = Some(entry);
        }
    }
    (0..packers.len()).for_each(|index| get_array(index).mark_reused());
    packed
}

/// Does nothing if another thread has packed or exposed `array` meanwhile.
fn insert_entry(array: &HostBuffer, key: &PackingKey, packed: &PackedArray) {
    let mut entries = get_entries().lock();
    if let Some(id) = array.get_id_if_reused().filter(|&id| find_entry(&entries, id, key).is_none()) {
        entries.entry(id).or_default().push((key.clone(), packed.clone()));
    }
}

pub fn evict_array(id: ArrayId) {
    let evicted = get_entries().lock().remove(&id);
    drop(evicted);
}

/// Returns whether there was any entry.
pub fn evict_all() -> bool {
    let evicted = std::mem::take(&mut *get_entries().lock());
    !evicted.is_empty()
}
