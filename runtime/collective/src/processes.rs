//! Communication between the processes of a job through the key-value store, to bootstrap MPI or NCCL.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use ferro_backend::{ClientOptions, KeyValueStore};

use crate::{Error, Rendezvous, Result};

const MAX_PROCESSES: i64 = 1 << 20;
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(300);

pub struct ProcessRendezvous {
    pub process_index: usize,
    pub process_count: usize,
    /// The longest wait for a process, or for a device in a collective.
    pub timeout: Duration,
    store: Option<Arc<dyn KeyValueStore>>,
    /// The prefix of this client's keys. A key is written once, and a process may create several clients.
    prefix: String,
    round_count: AtomicUsize,
}

impl ProcessRendezvous {
    /// Reads the options `num_nodes` and `node_id`, and `FERRO_PEER_TIMEOUT`.
    pub fn new(platform: &str, options: &ClientOptions) -> ferro_backend::Result<Self> {
        static CLIENT_COUNT: AtomicUsize = AtomicUsize::new(0);
        let count = options.get_count("num_nodes", 1, 1..=MAX_PROCESSES)?;
        let (own, timeout) = (options.get_count("node_id", 0, 0..=count as i64 - 1)?, read_timeout()?);
        if count > 1 && options.store.is_none() {
            return Err(ferro_backend::Error::invalid("several processes need a key-value store"));
        }
        let prefix = format!("ferro/{platform}/{}", CLIENT_COUNT.fetch_add(usize::from(count > 1), Relaxed));
        Ok(Self {
            process_index: own,
            process_count: count,
            timeout,
            store: options.store.clone(),
            prefix,
            round_count: AtomicUsize::new(0),
        })
    }

    /// Stores `value` for the other processes, under a `name` that this process has not used before.
    pub fn publish(&self, name: &str, value: &[u8]) -> Result<()> {
        let store = self.store.as_ref().filter(|_| self.process_count > 1);
        store.map_or(Ok(()), |store| {
            store.put(&self.format_key(name, self.process_index), value).map_err(convert_store_error)
        })
    }

    /// Waits for the value that `process` publishes under `name`.
    pub fn wait_for_published(&self, name: &str, process: usize) -> Result<Vec<u8>> {
        let store = self.store.as_ref().expect("several processes have a store");
        store.get(&self.format_key(name, process), self.timeout).map_err(|error| match error.code() {
            pjrt_sys::PJRT_Error_Code_DEADLINE_EXCEEDED => Error::timeout(format!("process {process}"), self.timeout),
            _ => convert_store_error(error),
        })
    }

    fn format_key(&self, name: &str, process: usize) -> String {
        format!("{}/{name}/{process}", self.prefix)
    }
}

impl Rendezvous for ProcessRendezvous {
    fn all_gather(&self, text: &str) -> Result<Vec<String>> {
        let round = self.round_count.fetch_add(1, Relaxed).to_string();
        self.publish(&round, text.as_bytes())?;
        let get = |process| match process == self.process_index {
            true => Ok(text.into()),
            false => Ok(String::from_utf8_lossy(&self.wait_for_published(&round, process)?).into_owned()),
        };
        (0..self.process_count).map(get).collect()
    }
}

fn convert_store_error(error: ferro_backend::Error) -> Error {
    Error::Unavailable(format!("the key-value store failed: {error}"))
}

fn read_timeout() -> ferro_backend::Result<Duration> {
    let Some(text) = std::env::var_os("FERRO_PEER_TIMEOUT") else { return Ok(DEFAULT_TIMEOUT) };
    let seconds = text.to_str().and_then(|text| text.trim().parse().ok()).filter(|&seconds: &f64| seconds > 0.0);
    let seconds = seconds.ok_or_else(|| {
        ferro_backend::Error::invalid(format_args!("FERRO_PEER_TIMEOUT is {text:?}, not a positive number of seconds"))
    })?;
    Ok(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX))
}
