//! Transposes in registers.
//!
//! Each 16-byte block of a register belongs to a separate square transpose. Blocks are loaded one by one, and stored as a
//! full register.

#[cfg(target_arch = "aarch64")]
use std::arch::aarch64::uint8x16_t;
#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::*;

#[cfg(target_arch = "x86_64")]
use ferro_simd::{Avx2, Avx512, Simd};
use ferro_simd::{BLOCK_BYTES, BlockRegister, CACHE_LINE_BYTES, HostIsa, prefetch_to_l2};

use super::plane::CopyPlane;

/// Addresses this far apart map to the same set of L1, which holds at least `L1_WAY_COUNT` of them. Writing to more such lines
/// at once takes over twice as long.
const L1_SET_STRIDE_BYTES: isize = 4096;
const L1_WAY_COUNT: usize = 8;
/// The width of the chunks into which a plane whose lines alias in L1 is split.
const CHUNK_BYTES: usize = 512;
/// The longest stride that the hardware prefetcher follows.
const MAX_PREFETCHED_STRIDE_BYTES: usize = 4 * CACHE_LINE_BYTES;

/// Copies a plane whose `source_line_stride` is one element, unless it is smaller than any tile. Returns whether it
/// did.
///
/// # Safety
/// As for [`CopyPlane::copy`].
#[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
pub(super) unsafe fn transpose<T>(isa: HostIsa, plane: &CopyPlane) -> bool {
    let line_bytes = plane.len * size_of::<T>();
    if plane.line_count * size_of::<T>() < BLOCK_BYTES || line_bytes < BLOCK_BYTES {
        return false;
    }
    // SAFETY: the caller guarantees that the plane's elements are valid, it contains a full tile, and the CPU has
    // `isa`.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        match (isa, line_bytes) {
            (HostIsa::Avx512, 64..) => Avx512::dispatch(
                #[inline(always)]
                || transpose_tiles::<T, __m512i>(*plane),
            ),
            (HostIsa::Avx512 | HostIsa::Avx2, 32..) => Avx2::dispatch(
                #[inline(always)]
                || transpose_tiles::<T, __m256i>(*plane),
            ),
            _ => transpose_tiles::<T, __m128i>(*plane),
        }
        #[cfg(target_arch = "aarch64")]
        transpose_tiles::<T, uint8x16_t>(*plane);
    }
    cfg!(any(target_arch = "x86_64", target_arch = "aarch64"))
}

/// Transposes a plane tile by tile. The tiles at its edges overlap their neighbours.
#[inline(always)]
unsafe fn transpose_tiles<T, R: BlockRegister>(plane: CopyPlane) {
    let (block_len, cache_line_len) = (BLOCK_BYTES / size_of::<T>(), CACHE_LINE_BYTES / size_of::<T>());
    if plane.destination_line_stride % L1_SET_STRIDE_BYTES != 0 || cache_line_len <= L1_WAY_COUNT {
        // SAFETY: the caller guarantees that the plane's elements are valid and that the CPU supports `R`.
        return unsafe { transpose_bands::<T, R>(plane, cache_line_len) };
    }
    // Narrower bands read each of the source's cache lines more than once, so the plane is split into chunks that stay
    // in cache.
    let chunk_len = CHUNK_BYTES / size_of::<T>();
    let chunk_count = (plane.len / chunk_len).max(1);
    for chunk in 0..chunk_count {
        let start = chunk * chunk_len;
        let len = if chunk + 1 == chunk_count { plane.len - start } else { chunk_len };
        let chunk = CopyPlane {
            source: plane.get_source(0, start),
            destination: plane.get_destination::<T>(0, start).cast(),
            len,
            ..plane
        };
        // SAFETY: `chunk` is within the plane, and no shorter than a tile.
        unsafe {
            match plane.element_stride.unsigned_abs() <= MAX_PREFETCHED_STRIDE_BYTES {
                true => transpose_bands::<T, R>(chunk, block_len),
                false => transpose_bands::<T, R>(chunk, block_len.max(L1_WAY_COUNT)),
            }
        }
    }
}

/// Writes `band` lines at a time, and one cache line of each.
#[inline(always)]
unsafe fn transpose_bands<T, R: BlockRegister>(plane: CopyPlane, band: usize) {
    let (block_len, width) = (BLOCK_BYTES / size_of::<T>(), size_of::<R>() / size_of::<T>());
    let cache_line_len = CACHE_LINE_BYTES / size_of::<T>();
    let prefetches_destination = plane.destination_line_stride as usize > MAX_PREFETCHED_STRIDE_BYTES
        && plane.destination_line_stride % L1_SET_STRIDE_BYTES != 0;
    let mut next_chunk = plane.get_source::<u8>(0, plane.len);
    for first in (0..plane.line_count).step_by(band) {
        for index in (0..plane.len).step_by(cache_line_len) {
            if plane.element_stride.unsigned_abs() > MAX_PREFETCHED_STRIDE_BYTES {
                (index..index + cache_line_len).for_each(|index| prefetch_ahead(plane.get_source::<T>(first, index)));
            } else if band == block_len {
                // Only the first bands miss the cache, so the next chunk is prefetched during the others.
                for line in first..first + block_len {
                    prefetch_ahead(next_chunk);
                    next_chunk = next_chunk.wrapping_add(CACHE_LINE_BYTES);
                    if width < cache_line_len {
                        prefetch_ahead(plane.get_destination::<T>(line, index + plane.len));
                    }
                }
            }
            if prefetches_destination {
                (first..first + band).for_each(|line| prefetch_ahead(plane.get_destination::<T>(line, index)));
            }
            #[cfg(target_arch = "x86_64")]
            if size_of::<R>() == CACHE_LINE_BYTES && block_len <= 4 && band == 4 * block_len && plane.line_count >= band
            {
                // SAFETY: the registers are those of AVX-512, and the square is moved back into the plane.
                unsafe {
                    transpose_four_tiles::<T>(&plane, first.min(plane.line_count - band), index.min(plane.len - width))
                };
                continue;
            }
            for line in (first..plane.line_count.min(first + band)).step_by(block_len) {
                for index in
                    (0..cache_line_len / width).map(|vector| index + vector * width).filter(|&index| index < plane.len)
                {
                    // SAFETY: the tile is moved back into the plane, which is at least as large.
                    unsafe {
                        transpose_tile::<T, R>(
                            &plane,
                            line.min(plane.line_count - block_len),
                            index.min(plane.len - width),
                        )
                    }
                }
            }
        }
    }
}

/// A transpose has more streams than the hardware's prefetcher follows.
#[inline(always)]
fn prefetch_ahead<T>(address: *const T) {
    prefetch_to_l2(address.wrapping_byte_add(2 * CACHE_LINE_BYTES).cast());
}

#[inline(always)]
unsafe fn transpose_tile<T, R: BlockRegister>(plane: &CopyPlane, line: usize, index: usize) {
    let block_len = BLOCK_BYTES / size_of::<T>();
    // SAFETY: the caller guarantees that the tile is within the plane and that the CPU supports `R`.
    unsafe {
        let mut registers = [std::mem::zeroed::<R>(); BLOCK_BYTES];
        for (offset, register) in registers[..block_len].iter_mut().enumerate() {
            *register = R::load(plane.get_source(line, index + offset), block_len as isize * plane.element_stride);
        }
        store_transposed::<T, R>(plane, line, index, registers);
    }
}

/// Transposes four tiles that share their cache lines, each of which is read with one load. Reading a line in quarters
/// is slower while stores to many distant lines keep L1 busy.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
unsafe fn transpose_four_tiles<T>(plane: &CopyPlane, line: usize, index: usize) {
    let block_len = BLOCK_BYTES / size_of::<T>();
    // SAFETY: the caller guarantees that the four tiles are within the plane and that the CPU supports AVX-512.
    unsafe {
        let mut tiles = [[_mm512_setzero_si512(); BLOCK_BYTES]; 4];
        for offset in 0..block_len {
            let mut rows = [_mm512_setzero_si512(); 4];
            for (block, row) in rows.iter_mut().enumerate() {
                *row =
                    plane.get_source::<T>(line, index + block * block_len + offset).cast::<__m512i>().read_unaligned();
            }
            // Taking the even blocks and then the odd ones, twice, transposes the blocks.
            for _ in 0..2 {
                let [a, b, c, d] = rows;
                rows = [
                    _mm512_shuffle_i32x4::<0x88>(a, b),
                    _mm512_shuffle_i32x4::<0x88>(c, d),
                    _mm512_shuffle_i32x4::<0xdd>(a, b),
                    _mm512_shuffle_i32x4::<0xdd>(c, d),
                ];
            }
            tiles.iter_mut().zip(rows).for_each(|(tile, row)| tile[offset] = row);
        }
        for (tile_index, registers) in tiles.into_iter().enumerate() {
            store_transposed::<T, __m512i>(plane, line + tile_index * block_len, index, registers);
        }
    }
}

#[inline(always)]
unsafe fn store_transposed<T, R: BlockRegister>(
    plane: &CopyPlane,
    line: usize,
    index: usize,
    mut registers: [R; BLOCK_BYTES],
) {
    let block_len = BLOCK_BYTES / size_of::<T>();
    // SAFETY: the caller guarantees that the tile is within the plane and that the CPU supports `R`.
    unsafe {
        // A perfect shuffle rotates the bits of an element's index by one, so these swap its row and its column.
        for _ in 0..block_len.ilog2() {
            let previous = registers;
            for pair in 0..block_len / 2 {
                [registers[2 * pair], registers[2 * pair + 1]] =
                    previous[pair].zip::<T>(previous[pair + block_len / 2]);
            }
        }
        for (offset, &register) in registers[..block_len].iter().enumerate() {
            plane.get_destination::<T>(line + offset, index).cast::<R>().write_unaligned(register);
        }
    }
}
