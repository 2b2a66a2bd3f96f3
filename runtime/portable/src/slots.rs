//! Allocates slots in the register file. Free lists are LIFO, so the file stays small and in the L1 cache.

use ferro_kernel::code::RegType;

use crate::instruction::{CHUNK_LANES, SlotOffset};

/// The location of a register.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct RegisterSlot {
    pub offset: SlotOffset,
    pub ty: RegType,
    /// All the lanes are equal, and only one chunk of them is stored.
    pub is_splat: bool,
}

impl RegisterSlot {
    /// The offset of `lane`.
    pub fn get_lane_offset(self, lane: u32) -> SlotOffset {
        if self.is_splat { self.offset } else { self.offset + lane * self.ty.ty.bytes() as SlotOffset }
    }

    /// The bytes in a lane and the lanes stored. Slots are reused only within a class, so that an instruction whose
    /// output is also an input never writes ahead of where it reads.
    fn size_class(self) -> (usize, usize) {
        match self.ty.lanes as usize {
            1 => (size_of::<u64>(), 1),
            _ if self.is_splat => (self.ty.ty.bytes(), CHUNK_LANES),
            lanes => (self.ty.ty.bytes(), lanes.next_multiple_of(CHUNK_LANES)),
        }
    }
}

#[derive(Default)]
pub(crate) struct SlotAllocator {
    bytes: usize,
    free_lists: Vec<((usize, usize), Vec<SlotOffset>)>,
}

impl SlotAllocator {
    /// Allocates `bytes` that are never reused.
    pub fn reserve(&mut self, bytes: usize) -> SlotOffset {
        let offset = self.bytes.next_multiple_of(bytes.next_power_of_two().clamp(8, 64));
        self.bytes = offset + bytes;
        SlotOffset::try_from(offset).expect("registers and locals take less than 4 GiB")
    }

    pub fn allocate_slot(&mut self, ty: RegType, splat: bool) -> RegisterSlot {
        let slot = RegisterSlot { offset: 0, ty, is_splat: splat };
        let (bytes, lanes) = slot.size_class();
        let offset = self.get_free_list(slot).pop().unwrap_or_else(|| self.reserve(bytes * lanes));
        RegisterSlot { offset, ..slot }
    }

    pub fn free_slot(&mut self, slot: RegisterSlot) {
        self.get_free_list(slot).push(slot.offset);
    }

    /// The size of the file, with an extra chunk at its end.
    pub fn file_bytes(&self) -> usize {
        self.bytes + CHUNK_LANES * size_of::<u64>()
    }

    fn get_free_list(&mut self, slot: RegisterSlot) -> &mut Vec<SlotOffset> {
        let size_class = slot.size_class();
        let index = self.free_lists.iter().position(|(other, _)| *other == size_class).unwrap_or_else(|| {
            self.free_lists.push((size_class, Vec::new()));
            self.free_lists.len() - 1
        });
        &mut self.free_lists[index].1
    }
}
