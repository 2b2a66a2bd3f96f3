//! Accesses next to guard pages: inactive lanes access no memory, and wide vectors stop at the last lane.

use std::slice;

use ferro_kernel::FunctionBuilder;
use ferro_kernel::code::{Access, AccessPattern, Function, MemoryRef, Prim, Ty};
use memmap2::MmapMut;

use crate::TestExecutor;

/// A multiple of every system's page size.
const PAGE_BYTES: usize = 1 << 16;

#[derive(Clone, Copy, Debug)]
enum Predication {
    None,
    Count,
    Mask,
}

#[derive(Clone, Copy, Debug)]
struct AccessCase {
    ty: Ty,
    lanes: u32,
    stride: i64,
    by_offsets: bool,
    predication: Predication,
}

impl AccessCase {
    /// Copies the lanes to argument 1, and adds 1 to each in place. The range is the index and the active lane count.
    fn build_function(self) -> Function {
        let mut b = FunctionBuilder::default();
        let ((index, active_count), zero, one) = (b.range(), b.int(Ty::I64, 0), b.int(self.ty, 1));
        let (lane, stride) = (b.lane_index(Ty::I64, self.lanes), b.int(Ty::I64, self.stride));
        let mut access = Access::dense(MemoryRef::Arg(0), index);
        access.pattern = if self.by_offsets {
            AccessPattern::Offsets(b.prim(Prim::Mul, &[lane, stride]))
        } else {
            AccessPattern::Stride(self.stride)
        };
        match self.predication {
            Predication::None => {}
            Predication::Count => access.count = Some(active_count),
            Predication::Mask => access.mask = Some(b.prim(Prim::Lt, &[lane, active_count])),
        }
        let loaded = b.load_unhoisted(access, self.ty, self.lanes);
        b.store(Access::dense(MemoryRef::Arg(1), zero), &[loaded]);
        if self.stride != 0 {
            let next = b.prim(Prim::Add, &[loaded, one]);
            b.store(access, &[next]);
        }
        b.finish()
    }

    fn check(self, page: &mut [u8]) {
        let (bytes, lanes) = (self.ty.bytes(), i64::from(self.lanes));
        let counts = match self.predication {
            Predication::None => vec![lanes],
            Predication::Count => vec![1, lanes / 2 + 1, lanes],
            Predication::Mask => vec![0, lanes / 2 + 1],
        };
        let initial = (0..128).collect::<Vec<u8>>().repeat(PAGE_BYTES / 128);
        let executors = TestExecutor::compile_all(&self.build_function());
        for (active_count, at_end) in
            counts.into_iter().flat_map(|active_count| [(active_count, false), (active_count, true)])
        {
            // The active lanes end exactly at one edge of the page.
            let last = (active_count - 1) * self.stride;
            let index = match (active_count, at_end) {
                (0, _) => -100,
                (_, true) => (PAGE_BYTES / bytes) as i64 - 1 - last.max(0),
                (_, false) => -last.min(0),
            };
            let (mut expected_page, mut expected_lanes) = (initial.clone(), vec![0; self.lanes as usize * bytes]);
            for lane in 0..active_count {
                let byte_offset = (index + lane * self.stride) as usize * bytes;
                expected_lanes[lane as usize * bytes..][..bytes].copy_from_slice(&initial[byte_offset..][..bytes]);
                expected_page[byte_offset] += u8::from(self.stride != 0);
            }
            for (name, executor) in &executors {
                page.copy_from_slice(&initial);
                let mut loaded = vec![u64::MAX; self.lanes as usize];
                // SAFETY: the active lanes are within the page, and `loaded` has an element for every lane.
                let loaded = unsafe {
                    executor.call(&[page.as_mut_ptr(), loaded.as_mut_ptr().cast()], index, active_count);
                    slice::from_raw_parts(loaded.as_ptr().cast::<u8>(), expected_lanes.len())
                };
                assert_eq!(loaded, expected_lanes, "{name}, {self:?}, {active_count} active lanes");
                assert!(page == expected_page, "{name}, {self:?}, {active_count} active lanes");
            }
        }
    }
}

#[test]
fn only_active_lanes_access_memory() {
    let mut pages = MmapMut::map_anon(3 * PAGE_BYTES).unwrap();
    for guard in [0, 2 * PAGE_BYTES] {
        // SAFETY: the page is within `pages`, and is never accessed.
        assert_eq!(unsafe { libc::mprotect(pages.as_mut_ptr().add(guard).cast(), PAGE_BYTES, libc::PROT_NONE) }, 0);
    }
    for (ty, lanes) in [(Ty::I32, 1), (Ty::I32, 3), (Ty::I8, 7), (Ty::I16, 16), (Ty::I64, 12), (Ty::I32, 31)] {
        for (stride, by_offsets) in
            [(1, false), (-1, false), (0, false), (2, false), (-3, false), (11, false), (2, true)]
        {
            for predication in [Predication::None, Predication::Count, Predication::Mask] {
                AccessCase { ty, lanes, stride, by_offsets, predication }.check(&mut pages[PAGE_BYTES..2 * PAGE_BYTES]);
            }
        }
    }
}
