//! Programs on several devices and processes, and collectives among CPU devices.
//!
//! A *launch* is one run of a program on this process's devices. If they communicate, each runs on its own thread. A
//! collective is one or more *rounds* of point-to-point messages. Within a process the receiver reads the sender's
//! memory directly; between processes MPI carries the data. Reductions are computed here, in rank order, so their bits
//! do not depend on how devices are assigned to processes. GPUs use only the rendezvous, and NCCL moves their data.

pub mod device_threads;
mod launch;
mod monitor;
mod mpi;
mod plan;
mod processes;

use std::time::Duration;

pub use launch::{CollectiveLaunch, DeviceEndpoint, Placement};
pub use mpi::{Mpi, MpiWorld, Rendezvous};
pub use plan::CollectivePlan;
pub use processes::ProcessRendezvous;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("another device of the program failed")]
    Aborted,
    #[error("the devices disagree about which collectives to run: {0}")]
    Mismatch(String),
    #[error("{peer} did not answer within {seconds} s; it may have died. FERRO_PEER_TIMEOUT sets this time")]
    Timeout { peer: String, seconds: f64 },
    #[error("{0}")]
    Unavailable(String),
}

type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    pub fn timeout(peer: impl Into<String>, timeout: Duration) -> Self {
        Self::Timeout { peer: peer.into(), seconds: timeout.as_secs_f64() }
    }
}

impl From<Error> for ferro_backend::Error {
    fn from(error: Error) -> Self {
        let code = match error {
            Error::Aborted => pjrt_sys::PJRT_Error_Code_ABORTED,
            Error::Mismatch(_) => pjrt_sys::PJRT_Error_Code_INVALID_ARGUMENT,
            Error::Timeout { .. } => pjrt_sys::PJRT_Error_Code_DEADLINE_EXCEEDED,
            Error::Unavailable(_) => pjrt_sys::PJRT_Error_Code_UNAVAILABLE,
        };
        Self::new(code, error)
    }
}
