//! Copies one plane, in the way that suits its strides and extents.

use ferro_simd::HostIsa;

use super::tile;

/// `line_count` lines of the destination, each of `len` contiguous elements, and their source. Strides are in bytes.
#[derive(Clone, Copy)]
pub(super) struct CopyPlane {
    pub source: *const u8,
    pub destination: *mut u8,
    pub line_count: usize,
    pub len: usize,
    pub source_line_stride: isize,
    pub destination_line_stride: isize,
    /// The source stride between the elements of a line.
    pub element_stride: isize,
}

impl CopyPlane {
    /// # Safety
    /// Here and in the other methods: the plane's elements are valid in both arrays, and nothing else writes them.
    #[inline]
    pub unsafe fn copy(&self, isa: HostIsa, element_bytes: usize) {
        // SAFETY: the caller guarantees that the plane's elements are valid, and they have `element_bytes`.
        unsafe {
            match element_bytes {
                1 => self.copy_as::<u8>(isa),
                2 => self.copy_as::<u16>(isa),
                4 => self.copy_as::<u32>(isa),
                8 => self.copy_as::<u64>(isa),
                _ => self.copy_as::<u128>(isa),
            }
        }
    }

    #[inline(always)]
    pub fn get_source<T>(&self, line: usize, index: usize) -> *const T {
        self.source
            .wrapping_offset(line as isize * self.source_line_stride + index as isize * self.element_stride)
            .cast()
    }

    #[inline(always)]
    pub fn get_destination<T>(&self, line: usize, index: usize) -> *mut T {
        self.destination.wrapping_offset(line as isize * self.destination_line_stride).cast::<T>().wrapping_add(index)
    }

    unsafe fn copy_as<T: Copy>(&self, isa: HostIsa) {
        let element_bytes = size_of::<T>() as isize;
        // SAFETY: the caller guarantees that the plane's elements are valid, and each branch checks the strides that it
        // needs.
        unsafe {
            if self.element_stride == element_bytes {
                for line in 0..self.line_count {
                    self.get_source::<u8>(line, 0)
                        .copy_to_nonoverlapping(self.get_destination(line, 0), self.len * size_of::<T>());
                }
            } else if self.source_line_stride != element_bytes
                || !(self.copy_channels::<T>(isa) || tile::transpose::<T>(isa, self))
            {
                self.copy_elements::<T>();
            }
        }
    }

    unsafe fn copy_elements<T: Copy>(self) {
        for line in 0..self.line_count {
            for index in 0..self.len {
                // SAFETY: the element is in the plane.
                unsafe {
                    self.get_destination::<T>(line, index)
                        .write_unaligned(self.get_source::<T>(line, index).read_unaligned())
                }
            }
        }
    }

    /// Transposes a plane with an extent too small for a tile, if that axis is dense, as an image's channels are.
    /// Returns whether it did.
    unsafe fn copy_channels<T: Copy>(&self, isa: HostIsa) -> bool {
        /// The bytes of the narrowest vector: a shorter loop may not be vectorised.
        const MIN_VECTORIZED_LEN: usize = 16;
        let element_bytes = size_of::<T>() as isize;
        let is_source_dense =
            self.len >= MIN_VECTORIZED_LEN && self.element_stride == self.line_count as isize * element_bytes;
        let is_destination_dense =
            self.line_count >= MIN_VECTORIZED_LEN && self.destination_line_stride == self.len as isize * element_bytes;
        // SAFETY: the caller guarantees that the plane's elements are valid, and the guards establish the strides.
        unsafe {
            match (self.line_count, self.len) {
                _ if element_bytes > 4 => return false,
                (2, _) if is_source_dense => self.deinterleave::<T, 2>(isa),
                (3, _) if is_source_dense => self.deinterleave::<T, 3>(isa),
                (4, _) if is_source_dense => self.deinterleave::<T, 4>(isa),
                (_, 2) if is_destination_dense => self.interleave::<T, 2>(isa),
                (_, 3) if is_destination_dense => self.interleave::<T, 3>(isa),
                (_, 4) if is_destination_dense => self.interleave::<T, 4>(isa),
                _ => return false,
            }
        }
        true
    }

    /// Copies `CHANNELS` lines that are interleaved in a dense source. With a constant stride the compiler uses
    /// shuffles.
    unsafe fn deinterleave<T: Copy, const CHANNELS: usize>(self, isa: HostIsa) {
        isa.dispatch(
            #[inline(always)]
            move || {
                let (source, len) = (self.source.cast::<T>(), self.len);
                let lines: [*mut T; CHANNELS] = std::array::from_fn(|line| self.get_destination(line, 0));
                for index in 0..len {
                    for (channel, line) in lines.into_iter().enumerate() {
                        // SAFETY: the element is in the plane.
                        unsafe {
                            line.add(index).write_unaligned(source.add(index * CHANNELS + channel).read_unaligned())
                        }
                    }
                }
            },
        );
    }

    /// Copies lines of `CHANNELS` elements to a dense destination.
    unsafe fn interleave<T: Copy, const CHANNELS: usize>(self, isa: HostIsa) {
        isa.dispatch(
            #[inline(always)]
            move || {
                let (destination, line_count) = (self.destination.cast::<T>(), self.line_count);
                let channels: [*const T; CHANNELS] = std::array::from_fn(|index| self.get_source(0, index));
                for line in 0..line_count {
                    for (index, channel) in channels.into_iter().enumerate() {
                        // SAFETY: the element is in the plane.
                        unsafe {
                            destination.add(line * CHANNELS + index).write_unaligned(channel.add(line).read_unaligned())
                        }
                    }
                }
            },
        );
    }
}
