//! The ranges of the caller's memory that are mapped for direct transfers.

use std::collections::BTreeMap;

use ferro_sync::Mutex;
use pjrt_sys::*;

use crate::client::ClientHandle;
use crate::convert::borrow_handle;
use ferro_backend::{Backend, Error, PinnedMemory, Result};

/// The end address and the pin of each range, by its start address. Ranges are disjoint.
#[derive(Default)]
pub struct DmaRanges(Mutex<BTreeMap<usize, (usize, PinnedMemory)>>);

impl DmaRanges {
    pub fn contains(&self, start: usize, bytes: usize) -> bool {
        self.0.lock().range(..=start).next_back().is_some_and(|(_, (end, _))| start.saturating_add(bytes) <= *end)
    }
}

pub unsafe fn map<B: Backend>(args: &mut PJRT_Client_DmaMap_Args) -> Result<()> {
    let client: &ClientHandle<B> = borrow_handle(args.client)?;
    let (data, size, start) = (args.data, args.size, args.data.addr());
    let end = start.checked_add(size).filter(|_| start > 0 && size > 0);
    let end = end.ok_or_else(|| Error::invalid(format_args!("cannot map {size} bytes at {data:p}")))?;
    let mut ranges = client.dma_ranges.0.lock();
    if let Some((other, _)) = ranges.range(..end).next_back().filter(|(_, (other_end, _))| *other_end > start) {
        let message = format_args!("{size} bytes at {data:p} overlap the range that is mapped at {other:#x}");
        return Err(Error::new(PJRT_Error_Code_ALREADY_EXISTS, message));
    }
    ranges.insert(start, (end, client.backend.pin_host_memory(data.cast(), size)?));
    Ok(())
}

pub unsafe fn unmap<B: Backend>(args: &mut PJRT_Client_DmaUnmap_Args) -> Result<()> {
    let range = borrow_handle::<ClientHandle<B>, _>(args.client)?.dma_ranges.0.lock().remove(&args.data.addr());
    range.map(drop).ok_or_else(|| Error::invalid(format_args!("no mapped range starts at {:p}", args.data)))
}
