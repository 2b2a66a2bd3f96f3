//! The options of `PJRT_Client_Create`.

use std::sync::Arc;
use std::time::Duration;

use crate::{Error, Result};

/// The caller's store, through which the processes of a job rendezvous. Each key is written once.
pub trait KeyValueStore: Send + Sync {
    fn put(&self, key: &str, value: &[u8]) -> Result<()>;
    /// Waits for some process to write `key`.
    fn get(&self, key: &str, timeout: Duration) -> Result<Vec<u8>>;
}

/// The value of a named option or attribute.
#[derive(Clone, Debug, PartialEq)]
pub enum OptionValue {
    String(String),
    Integer(i64),
    Integers(Vec<i64>),
    Float(f32),
    Bool(bool),
}

#[derive(Clone, Default)]
pub struct ClientOptions {
    pub values: Vec<(String, OptionValue)>,
    pub store: Option<Arc<dyn KeyValueStore>>,
}

impl ClientOptions {
    pub fn get_integer(&self, name: &str) -> Result<Option<i64>> {
        self.get_typed(
            name,
            "an integer",
            |value| if let OptionValue::Integer(value) = value { Some(*value) } else { None },
        )
    }

    /// The integer option `name`, or `default`. It must be in `range`, which has no negative values.
    pub fn get_count(&self, name: &str, default: i64, range: std::ops::RangeInclusive<i64>) -> Result<usize> {
        let (value, min, max) = (self.get_integer(name)?.unwrap_or(default), range.start(), range.end());
        let invalid = || Error::invalid(format_args!("{name} is {value}, and must be from {min} to {max}"));
        range.contains(&value).then_some(value as usize).ok_or_else(invalid)
    }

    pub fn get_bool(&self, name: &str) -> Result<Option<bool>> {
        self.get_typed(
            name,
            "a boolean",
            |value| if let OptionValue::Bool(value) = value { Some(*value) } else { None },
        )
    }

    pub fn get_string(&self, name: &str) -> Result<Option<String>> {
        self.get_typed(
            name,
            "a string",
            |value| if let OptionValue::String(text) = value { Some(text.clone()) } else { None },
        )
    }

    pub fn get_integers(&self, name: &str) -> Result<Option<Vec<i64>>> {
        let convert =
            |value: &OptionValue| if let OptionValue::Integers(list) = value { Some(list.clone()) } else { None };
        self.get_typed(name, "a list of integers", convert)
    }

    pub fn get_float(&self, name: &str) -> Result<Option<f32>> {
        self.get_typed(name, "a float", |value| if let OptionValue::Float(value) = value { Some(*value) } else { None })
    }

    fn get_typed<T>(&self, name: &str, type_name: &str, convert: fn(&OptionValue) -> Option<T>) -> Result<Option<T>> {
        let Some((_, value)) = self.values.iter().find(|(key, _)| key == name) else { return Ok(None) };
        convert(value)
            .map(Some)
            .ok_or_else(|| Error::invalid(format_args!("option `{name}` must be {type_name}, not {value:?}")))
    }
}
