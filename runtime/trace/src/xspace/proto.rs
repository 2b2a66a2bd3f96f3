//! The fields of `tensorflow.profiler.XSpace` that we write or read.

use std::collections::BTreeMap;

use prost::{Message, Oneof};

#[derive(Message)]
pub struct XSpace {
    #[prost(message, repeated, tag = "1")]
    pub planes: Vec<XPlane>,
}

#[derive(Message)]
pub struct XPlane {
    #[prost(uint64, tag = "1")]
    pub id: u64,
    #[prost(string, tag = "2")]
    pub name: String,
    #[prost(message, repeated, tag = "3")]
    pub lines: Vec<XLine>,
    #[prost(btree_map = "uint64, message", tag = "4")]
    pub event_names: BTreeMap<u64, XMetadata>,
    #[prost(btree_map = "uint64, message", tag = "5")]
    pub stat_names: BTreeMap<u64, XMetadata>,
}

/// `XEventMetadata` or `XStatMetadata`, whose first fields are the same.
#[derive(Clone, PartialEq, Message)]
pub struct XMetadata {
    #[prost(uint64, tag = "1")]
    pub id: u64,
    #[prost(string, tag = "2")]
    pub name: String,
}

#[derive(Message)]
pub struct XLine {
    #[prost(uint64, tag = "1")]
    pub id: u64,
    #[prost(string, tag = "2")]
    pub name: String,
    #[prost(uint64, tag = "3")]
    pub timestamp_ns: u64,
    /// Each is an [`XEvent`], which takes a fifth of the memory while it is encoded.
    #[prost(bytes = "vec", repeated, tag = "4")]
    pub events: Vec<Vec<u8>>,
}

#[derive(Message)]
pub struct XEvent {
    #[prost(uint64, tag = "1")]
    pub name: u64,
    #[prost(int64, optional, tag = "2")]
    pub offset_ps: Option<i64>,
    #[prost(int64, tag = "3")]
    pub duration_ps: i64,
    #[prost(message, repeated, tag = "4")]
    pub stats: Vec<XStat>,
}

#[derive(Message)]
pub struct XStat {
    #[prost(uint64, tag = "1")]
    pub name: u64,
    #[prost(oneof = "XStatValue", tags = "2, 3, 4, 5, 7")]
    pub value: Option<XStatValue>,
}

#[derive(Oneof)]
pub enum XStatValue {
    #[prost(double, tag = "2")]
    Real(f64),
    #[prost(uint64, tag = "3")]
    Unsigned(u64),
    #[prost(int64, tag = "4")]
    Signed(i64),
    #[prost(string, tag = "5")]
    Text(String),
    /// The id of a string in `XPlane::stat_names`.
    #[prost(uint64, tag = "7")]
    Interned(u64),
}
