//! Resource limits. Each is far above what real programs need, and bounds the stack, memory or time that a corrupt
//! program can consume.

pub use ferro_ir::MAX_RANK;

/// The nesting depth of regions and calls. This depth fits a 2 MB stack.
pub const MAX_REGION_DEPTH: usize = 256;

/// How deep tuples, dictionaries and locations may nest.
pub const MAX_DATA_DEPTH: usize = 32;

/// How deep the brackets of types, attributes and locations may nest in text.
pub const MAX_BRACKET_DEPTH: usize = 64;

/// The members of one tuple, with those of the tuples in it.
pub const MAX_TUPLE_ELEMENTS: usize = 1 << 16;

/// The ops, operands and results of a program once its calls are inlined.
pub const MAX_INLINED_NODES: usize = 1 << 24;

/// The bytes of the attributes of one custom call.
pub const MAX_CONFIG_BYTES: usize = 1 << 28;

/// The bytes kept of each name in a location.
pub const MAX_LOCATION_NAME_BYTES: usize = 400;

/// The devices that a program may declare. The importer allocates tables with an entry for each.
pub const MAX_DEVICE_COUNT: usize = 1 << 20;
