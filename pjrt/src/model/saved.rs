//! The format of a serialised model: a magic string with a version byte, and a protobuf message.

use bytes::Bytes;
use prost::Message;

use crate::{Error, Result};

const MAGIC: &[u8] = b"ferro model\x01";
/// The start of an executable that one of Ferro's plugins serialised.
pub const EXECUTABLE_MAGIC: &[u8] = b"ferro executable";

#[derive(Message)]
pub struct SavedModel {
    /// The file that the model was loaded from.
    #[prost(bytes = "bytes", tag = "1")]
    pub source: Bytes,
    #[prost(message, repeated, tag = "2")]
    pub programs: Vec<SavedProgram>,
    /// The platform name of the client that compiled `programs`.
    #[prost(string, tag = "3")]
    pub platform: String,
}

#[derive(Clone, Message)]
pub struct SavedProgram {
    /// The little-endian hash of the StableHLO that was compiled.
    #[prost(bytes, tag = "1")]
    pub program_hash: Vec<u8>,
    #[prost(bytes = "bytes", tag = "2")]
    pub executable: Bytes,
}

impl SavedModel {
    /// A file in any other format becomes the `source` of a model without programs.
    pub fn parse(file: Bytes) -> Result<Self> {
        if !file.starts_with(MAGIC) {
            return Ok(Self { source: file, ..Self::default() });
        }
        Self::decode(file.slice(MAGIC.len()..))
            .map_err(|error| Error::invalid(format_args!("the serialised model is damaged: {error}")))
    }

    pub fn serialize(&self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(MAGIC.len() + self.encoded_len());
        bytes.extend_from_slice(MAGIC);
        self.encode(&mut bytes).expect("a vector grows");
        bytes
    }
}
