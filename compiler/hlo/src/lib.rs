//! Reads XLA's HLO.
//!
//! A module is translated into the op tree of `ferro_stablehlo`, whose importer gives each op its meaning. Input is
//! untrusted: a module that is corrupt, ill-typed or exceeds one of that crate's limits gives an [`Error`].
#![forbid(unsafe_code)]

mod proto;
mod shape;
mod text;
mod translate;

pub use ferro_stablehlo::Error;
use ferro_stablehlo::tree::Tree;
use prost::Message;
use prost::bytes::Bytes;

type Result<T> = std::result::Result<T, Error>;

/// A parsed module.
pub struct HloModule {
    module: proto::Module,
    config: proto::ModuleConfig,
}

impl HloModule {
    /// Reads text, an `HloModuleProto`, or a message whose first field is one: `HloModuleProtoWithConfig` or
    /// `HloProto`. Returns `None` if `program` is in another format.
    pub fn parse(program: &[u8]) -> Option<Result<Self>> {
        if text::is_hlo_text(program) {
            return Some(text::parse_module(program).map(Self::from));
        }
        let decoded = match find_encoding(program)? {
            Encoding::Module => proto::Module::decode(program).map(|module| Self { module, config: <_>::default() }),
            Encoding::Wrapper => proto::ModuleWithConfig::decode(program).map(Self::from),
        };
        Some(decoded.map_err(|error| Error::invalid(format_args!("corrupt HLO module: {error}"))))
    }

    /// Makes the computation `name` the entry.
    pub fn with_entry(mut self, name: &str) -> Result<Self> {
        let entry = self.module.computations.iter().find(|computation| computation.name == name);
        let id = entry.ok_or_else(|| Error::invalid(format_args!("there is no computation `{name}`")))?.id;
        if id != self.module.entry_computation_id {
            // These describe the previous entry.
            (self.module.input_output_alias, self.module.buffer_donor, self.module.frontend_attributes) =
                (None, None, None);
            self.module.entry_computation_id = id;
        }
        Ok(self)
    }

    /// The equivalent StableHLO program. Tuples among the entry computation's parameters and results are flattened.
    pub fn translate(&self) -> Result<Tree<'_>> {
        translate::translate_module(&self.module, &self.config)
    }
}

impl From<proto::ModuleWithConfig> for HloModule {
    fn from(proto::ModuleWithConfig { module, config }: proto::ModuleWithConfig) -> Self {
        Self { module, config }
    }
}

/// Whether `program` is HLO, as text or a protocol buffer.
pub fn is_hlo(program: &[u8]) -> bool {
    text::is_hlo_text(program) || find_encoding(program).is_some()
}

/// The message that holds a serialised module.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    /// `HloModuleProto`.
    Module,
    /// A message whose first field is an `HloModuleProto`.
    Wrapper,
}

/// Returns `None` unless `program` is a protocol buffer that holds a module with a computation.
pub fn find_encoding(program: &[u8]) -> Option<Encoding> {
    /// The first field is the name of a module, or the module in a wrapper.
    #[derive(Message)]
    struct Outline {
        #[prost(bytes = "bytes", tag = "1")]
        first_field: Bytes,
        #[prost(message, repeated, tag = "3")]
        computations: Vec<()>,
    }
    // The keys of the length-delimited fields 1, 2 and 3. The first is also a line feed.
    if !matches!(program.first(), Some(0x0a | 0x12 | 0x1a)) {
        return None;
    }
    let outline = Outline::decode(program).ok()?;
    if Outline::decode(outline.first_field).is_ok_and(|inner| !inner.computations.is_empty()) {
        return Some(Encoding::Wrapper);
    }
    (!outline.computations.is_empty()).then_some(Encoding::Module)
}
