//! The primitive encodings of MLIR bytecode.

use crate::error::{Error, Result};

/// The unread part of a section.
#[derive(Clone, Copy, Default)]
pub struct ByteReader<'a> {
    remaining: &'a [u8],
    /// The file offset of the end of `remaining`. Section alignment is relative to the start of the file.
    end_offset: usize,
}

impl<'a> ByteReader<'a> {
    pub fn new(file: &'a [u8]) -> Self {
        Self { remaining: file, end_offset: file.len() }
    }

    pub fn remaining(&self) -> &'a [u8] {
        self.remaining
    }

    pub fn is_empty(&self) -> bool {
        self.remaining.is_empty()
    }

    pub fn read_bytes(&mut self, count: u64) -> Result<&'a [u8]> {
        let split = usize::try_from(count).ok().and_then(|count| self.remaining.split_at_checked(count));
        let (taken, rest) = split.ok_or_else(|| Error::corrupt("it ends too early"))?;
        self.remaining = rest;
        Ok(taken)
    }

    /// Splits off the next `count` bytes.
    pub fn split_off(&mut self, count: u64) -> Result<Self> {
        let rest = self.read_bytes(count)?;
        Ok(Self { remaining: rest, end_offset: self.end_offset - self.remaining.len() })
    }

    pub fn read_byte(&mut self) -> Result<u8> {
        Ok(self.read_bytes(1)?[0])
    }

    /// Reads a prefix varint: the first byte has one trailing zero bit for each byte that follows.
    pub fn read_varint(&mut self) -> Result<u64> {
        let first = self.read_byte()?;
        let extra_byte_count = first.trailing_zeros();
        let high =
            self.read_bytes(extra_byte_count.into())?.iter().rfold(0, |value, &byte| value << 8 | u64::from(byte));
        Ok(if first == 0 { high } else { (high << 8 | u64::from(first)) >> (extra_byte_count + 1) })
    }

    /// An integer with a flag in its lowest bit.
    pub fn read_flagged_varint(&mut self) -> Result<(u64, bool)> {
        self.read_varint().map(|value| (value >> 1, value & 1 == 1))
    }

    pub fn read_signed_varint(&mut self) -> Result<i64> {
        self.read_flagged_varint().map(|(magnitude, negative)| if negative { !magnitude } else { magnitude } as i64)
    }

    /// Reads a list length. It is at most the remaining byte count, so it is safe as an allocation size.
    pub fn read_count(&mut self) -> Result<usize> {
        let count = self.read_varint()?;
        self.check_count(count)
    }

    pub fn check_count(&self, count: u64) -> Result<usize> {
        if count > self.remaining.len() as u64 {
            return Err(Error::corrupt("a list is longer than its section"));
        }
        Ok(count as usize)
    }

    pub fn read_list<T>(&mut self, mut entry: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        (0..self.read_count()?).map(|_| entry(self)).collect()
    }

    /// Reads a length-prefixed byte string.
    pub fn read_blob(&mut self) -> Result<Self> {
        let size = self.read_varint()?;
        self.split_off(size)
    }

    /// Reads an index into a table of `len` entries.
    pub fn read_index(&mut self, len: usize) -> Result<u32> {
        check_index(self.read_varint()?, len)
    }

    /// Reads an index and returns that entry of `table`.
    pub fn read_table_entry<'t, T>(&mut self, table: &'t [T]) -> Result<&'t T> {
        Ok(&table[self.read_index(table.len())? as usize])
    }

    /// A section's id and contents.
    pub fn read_section(&mut self) -> Result<(u8, Self)> {
        const ALIGNED: u8 = 0x80;
        let id = self.read_byte()?;
        let size = self.read_varint()?;
        if id & ALIGNED != 0 {
            let alignment = self.read_varint()?;
            if !alignment.is_power_of_two() {
                return Err(Error::corrupt("an alignment is not a power of two"));
            }
            let file_offset = (self.end_offset - self.remaining.len()) as u64;
            self.read_bytes(file_offset.wrapping_neg() & (alignment - 1))?;
        }
        Ok((id & !ALIGNED, self.split_off(size)?))
    }
}

pub fn check_index(index: u64, len: usize) -> Result<u32> {
    let checked = u32::try_from(index).ok().filter(|&index| (index as usize) < len);
    checked.ok_or_else(|| Error::corrupt(&format!("index {index} is out of range for {len} entries")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn varints_of_each_length() {
        let read = |bytes: &[u8]| ByteReader::new(bytes).read_varint().ok();
        assert_eq!(read(&[0xff]), Some(127));
        assert_eq!(read(&[0x02, 0x02]), Some(128));
        assert_eq!(read(&[0x80, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff]), Some((1 << 56) - 1));
        assert_eq!(read(&[0, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff]), Some(u64::MAX));
        assert_eq!(read(&[0x02]), None);
        assert_eq!(ByteReader::new(&[0x0b]).read_signed_varint().ok(), Some(-3));
    }
}
