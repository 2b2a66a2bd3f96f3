//! What an executable was compiled from, which is also its serialised form.
//!
//! The form is the magic, a version byte, a checksum of the rest, and then a protobuf message. It always holds the
//! program, so any processor and any later Ferro can load it. Version 2 adds the back end's code.

use prost::Message;
use prost::bytes::Bytes;
use xxhash_rust::xxh3::{Xxh3, xxh3_128};

use ferro_backend::{Error, Result};

const MAGIC: &[u8] = b"ferro executable";
const VERSION: u8 = 2;

#[derive(Clone, Message)]
pub(crate) struct ProgramSource {
    /// StableHLO. Decoding a vector would copy it twice.
    #[prost(bytes = "bytes", tag = "1")]
    pub program: Bytes,
    /// A serialised `CompileOptionsProto`.
    #[prost(bytes, tag = "2")]
    pub options: Vec<u8>,
    /// The result of `Backend::serialize_code`.
    #[prost(bytes = "bytes", tag = "3")]
    pub code: Bytes,
}

impl ProgramSource {
    /// Unwinds with `OutOfMemory` unless there is memory to compile a program of `bytes`. Beyond `MAX_OP_BYTES` a program
    /// is mostly constants, which expand far less than ops do.
    pub fn require_compile_memory(bytes: usize) {
        const MAX_OP_BYTES: usize = 2 << 20;
        const OP_EXPANSION_FACTOR: usize = 64;
        const CONSTANT_EXPANSION_FACTOR: usize = 3;
        let op_bytes = OP_EXPANSION_FACTOR * bytes.min(MAX_OP_BYTES);
        ferro_system::memory::ensure_available(
            bytes.saturating_mul(CONSTANT_EXPANSION_FACTOR).saturating_add(op_bytes),
        );
    }

    pub fn serialize(&self) -> Vec<u8> {
        let mut bytes = [MAGIC, &[VERSION], &0_u128.to_le_bytes()].concat();
        let start = bytes.len();
        ferro_system::memory::ensure_available(self.encoded_len());
        bytes.reserve_exact(self.encoded_len());
        self.encode(&mut bytes).expect("a vector grows");
        let checksum = xxh3_128(&bytes[start..]).to_le_bytes();
        bytes[start - checksum.len()..start].copy_from_slice(&checksum);
        bytes
    }

    pub fn deserialize(bytes: &[u8]) -> Result<Self> {
        Self::require_compile_memory(bytes.len());
        let make_corruption_error = || Error::invalid("the serialised executable is damaged");
        let rest =
            bytes.strip_prefix(MAGIC).ok_or_else(|| Error::invalid("not an executable that Ferro serialised"))?;
        let (&version, rest) = rest.split_first().ok_or_else(make_corruption_error)?;
        if !(1..=VERSION).contains(&version) {
            return Err(Error::invalid(format_args!(
                "the serialised executable has version {version}, and this Ferro reads versions 1 to {VERSION}"
            )));
        }
        match rest.split_first_chunk() {
            Some((&checksum, body)) if u128::from_le_bytes(checksum) == xxh3_128(body) => {
                Self::decode(body).map_err(|_| make_corruption_error())
            }
            _ => Err(make_corruption_error()),
        }
    }

    pub fn compute_fingerprint(&self) -> String {
        let mut hasher = Xxh3::with_seed(self.program.len() as u64);
        hasher.update(&self.program);
        hasher.update(&self.options);
        format!("{:032x}", hasher.digest128())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn corrupt_or_truncated_bytes_are_rejected() {
        let bytes =
            ProgramSource { program: "program".into(), options: b"options".into(), code: "code".into() }.serialize();
        let loaded = ProgramSource::deserialize(&bytes).unwrap();
        assert_eq!([&*loaded.program, &*loaded.options, &*loaded.code], [&b"program"[..], b"options", b"code"]);
        for index in 0..bytes.len() {
            let mut flipped = bytes.clone();
            flipped[index] ^= 4;
            assert!(
                ProgramSource::deserialize(&flipped).is_err() && ProgramSource::deserialize(&bytes[..index]).is_err()
            );
        }
    }
}
