//! Parallelises the work on one long row.

use std::sync::Mutex;

use ferro_system::pool;

/// The minimum number of words for which sorting on several threads is profitable.
pub(super) const MIN_PARALLEL_LEN: usize = 1 << 14;

/// The threads that sort one row.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Parallelism {
    Serial,
    Pool,
}

impl Parallelism {
    /// Calls `task` on chunks that cover `items`, each with its start index.
    pub fn for_each_chunk<T: Send>(self, items: &mut [T], task: &(dyn Fn(usize, &mut [T]) + Sync)) {
        if self == Self::Serial || items.len() < MIN_PARALLEL_LEN {
            return task(0, items);
        }
        let len = items.len().div_ceil(pool::get_thread_count());
        map_on_pool(items.chunks_mut(len).enumerate().collect(), &|(index, chunk)| task(index * len, chunk));
    }
}

/// Maps each item in a separate task.
pub(crate) fn map_on_pool<T: Send, R: Send>(items: Vec<T>, task: &(dyn Fn(T) -> R + Sync)) -> Vec<R> {
    let slots: Vec<_> = items.into_iter().map(|item| Mutex::new((Some(item), None))).collect();
    pool::parallel_for(slots.len(), &|index| {
        let mut slot = slots[index].lock().expect("only this task takes the lock");
        slot.1 = slot.0.take().map(task);
    });
    slots.into_iter().filter_map(|slot| slot.into_inner().ok()?.1).collect()
}
