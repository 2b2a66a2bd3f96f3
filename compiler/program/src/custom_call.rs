//! Custom calls that are not calls to typed FFI handlers, as an importer encodes them and a runtime decodes them.

use ferro_ir::{Attribute, CustomCall, DType, Literal, Type};

/// A transfer of arrays between a program and its caller. The call's operands are sent, and its results are received.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HostTransfer {
    pub channel: i64,
}

impl HostTransfer {
    pub const TARGET: &str = "ferro.host_transfer";
    /// `infeed` and `outfeed`, which have no channel in a program. XLA numbers other channels from 1.
    pub const FEED: Self = Self { channel: 0 };

    pub fn to_call(self, sent: &[Type], received: Vec<Type>) -> CustomCall {
        CustomCall {
            target: Self::TARGET.into(),
            attributes: vec![("channel".into(), encode_integer(self.channel))],
            declared_shapes: sent.iter().chain(&received).map(|ty| ty.shape.clone()).collect(),
            results: received,
            aliases: Vec::new(),
            has_effects: true,
        }
    }

    pub fn from_call(call: &CustomCall) -> Option<Self> {
        match &call.attributes[..] {
            [(_, channel)] if call.target == Self::TARGET => Some(Self { channel: decode_integer(channel)? }),
            _ => None,
        }
    }
}

/// The settings of a call through XLA's untyped API, whose handler takes bare addresses.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UntypedCallConfig {
    /// 1 for the original signature, 2 with a status, and 3 with a status and `opaque` on every platform.
    pub api_version: i64,
    pub has_tuple_result: bool,
    /// The op's `backend_config`.
    pub opaque: Vec<u8>,
}

impl UntypedCallConfig {
    const NAMES: [&str; 3] = ["ferro.api_version", "ferro.has_tuple_result", "ferro.opaque"];

    /// A call with this configuration has no attributes, so a typed handler can take it too.
    pub const DEFAULT: Self = Self { api_version: 1, has_tuple_result: false, opaque: Vec::new() };

    pub fn into_attributes(self) -> Vec<(String, Attribute)> {
        let [api_version, has_tuple_result] = [self.api_version, self.has_tuple_result.into()].map(encode_integer);
        let values = [api_version, has_tuple_result, Attribute::String(self.opaque)];
        Self::NAMES.map(String::from).into_iter().zip(values).collect()
    }

    /// `None` unless the attributes are a result of [`Self::into_attributes`].
    pub fn from_call(call: &CustomCall) -> Option<Self> {
        let [(_, api_version), (_, has_tuple_result), (_, Attribute::String(opaque))] = &call.attributes[..] else {
            return None;
        };
        call.attributes.iter().map(|(name, _)| name).eq(Self::NAMES).then_some(Self {
            api_version: decode_integer(api_version)?,
            has_tuple_result: decode_integer(has_tuple_result)? != 0,
            opaque: opaque.clone(),
        })
    }
}

fn encode_integer(value: i64) -> Attribute {
    Attribute::Literal(Literal::from_integer(DType::I64, value.into()))
}

fn decode_integer(attribute: &Attribute) -> Option<i64> {
    match attribute {
        Attribute::Literal(literal) if literal.ty == Type::scalar(DType::I64) => Some(literal.get_integer(0) as i64),
        _ => None,
    }
}
