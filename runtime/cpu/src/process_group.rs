//! The processes of a distributed job, their devices, and the MPI world that connects them.

use std::ffi::{CStr, OsString};
use std::sync::Arc;
use std::time::Duration;

use ferro_backend::{ClientOptions, Error, PjrtDeviceInfo, Result};
use ferro_collective::{Mpi, MpiWorld, Placement, ProcessRendezvous, Rendezvous};
use ferro_system::pool::{self, CoreReservation};
use once_cell::sync::OnceCell;

/// The devices of process `p` have the ids from `p` times this, as they do in XLA.
const MAX_DEVICES_PER_PROCESS: usize = 2048;
const MPI_LIBRARY: &str = if cfg!(target_os = "macos") { "libmpi_abi.1.dylib" } else { "libmpi_abi.so.1" };

pub struct CpuProcessGroup {
    pub process_index: usize,
    /// Indexed by process.
    device_counts: Vec<usize>,
    /// The error says why MPI is unavailable. It is reported only to a program that needs MPI.
    world: Result<&'static MpiWorld, String>,
    timeout: Duration,
    /// Cores withheld from the thread pool, for other processes of the job that have the same host and affinity.
    _reserved_cores: Vec<CoreReservation>,
}

impl CpuProcessGroup {
    /// Waits for the other processes, if there are any.
    pub fn join(options: &ClientOptions) -> Result<Self> {
        let devices = options.get_count("cpu_device_count", 1, 1..=MAX_DEVICES_PER_PROCESS as i64)?;
        let rendezvous @ ProcessRendezvous { process_index: process, process_count: processes, timeout, .. } =
            ProcessRendezvous::new("cpu", options)?;
        if processes == 1 {
            return Ok(Self {
                process_index: process,
                device_counts: vec![devices],
                world: Err("there is one process".into()),
                timeout,
                _reserved_cores: Vec::new(),
            });
        }

        let library = std::env::var_os("FERRO_MPI_LIBRARY").or(options.get_string("mpi_library")?.map(OsString::from));
        // SAFETY: `FERRO_MPI_LIBRARY` and `mpi_library` are documented to name a library with MPI's standard ABI.
        let mpi = unsafe { Mpi::load(&library.unwrap_or(MPI_LIBRARY.into())) };
        let mpi_error = mpi.as_ref().err().map(ToString::to_string).unwrap_or_default();
        let records =
            rendezvous.all_gather(&format!("{devices}\n{}\n{}\n{mpi_error}", get_host_name(), get_cpu_affinity()))?;
        let records: Option<Vec<ProcessRecord>> = records.iter().map(|text| ProcessRecord::parse(text)).collect();
        let records = records.ok_or_else(|| Error::invalid("another process runs another version of Ferro"))?;

        // MPI is initialised once per process, and only if every process has loaded it.
        static WORLD: OnceCell<(MpiWorld, [usize; 2])> = OnceCell::new();
        let world = match (mpi, records.iter().position(|record| !record.mpi_error.is_empty())) {
            (Ok(mpi), None) => {
                let hosts: Vec<&str> = records.iter().map(|record| record.host).collect();
                let join = || Ok::<_, Error>((mpi.join(process, &hosts, &rendezvous)?, [process, processes]));
                let (world, membership) = WORLD.get_or_try_init(join)?;
                if *membership == [process, processes] {
                    Ok(world)
                } else {
                    Err("MPI was started for another job".into())
                }
            }
            (_, failed_process) => {
                let process = failed_process.unwrap_or(process);
                Err(format!(
                    "process {process} {}; install `jax-ferro[mpi]`, or set FERRO_MPI_LIBRARY",
                    records[process].mpi_error
                ))
            }
        };
        let own_record = &records[process];
        let colocated_count = records
            .iter()
            .filter(|record| (record.host, record.cpu_affinity) == (own_record.host, own_record.cpu_affinity))
            .count();
        let thread_count = if std::env::var_os("FERRO_THREADS").is_some() {
            pool::get_thread_count()
        } else {
            pool::get_thread_count() / colocated_count
        };
        let _reserved_cores = (thread_count..pool::get_thread_count()).map(|_| pool::reserve_core()).collect();
        Ok(Self {
            process_index: process,
            device_counts: records.iter().map(|record| record.device_count).collect(),
            world,
            timeout,
            _reserved_cores,
        })
    }

    /// The devices of all processes.
    pub fn list_devices(&self) -> Vec<PjrtDeviceInfo> {
        let ids = self
            .device_counts
            .iter()
            .zip((0..).step_by(MAX_DEVICES_PER_PROCESS))
            .flat_map(|(count, first)| first..first + count);
        let device = |id: usize| PjrtDeviceInfo {
            id: id as i32,
            process_index: (id / MAX_DEVICES_PER_PROCESS) as i32,
            ordinal: None,
            kind: "cpu".into(),
            representation: format!("CpuDevice(id={id})"),
            label: format!("cpu:{id}"),
            attributes: Vec::new(),
        };
        ids.map(device).collect()
    }

    /// Creates the placement of a program on the devices `ids`. `communicates` is whether it has collectives.
    pub fn create_placement(&self, ids: &[i64], communicates: bool) -> Result<Arc<Placement>> {
        let processes: Vec<usize> = ids.iter().map(|&id| id as usize / MAX_DEVICES_PER_PROCESS).collect();
        let is_cross_process = communicates && processes.iter().any(|&process| process != self.process_index);
        let make_error =
            |mpi_error| Error::unimplemented(format_args!("collectives between processes need MPI: {mpi_error}"));
        let world = is_cross_process.then(|| self.world.clone().map_err(make_error)).transpose()?;
        Ok(Arc::new(Placement::new(&processes, self.process_index, world, self.timeout)))
    }
}

fn get_host_name() -> String {
    let mut name = [0_u8; 256];
    // SAFETY: `name` is writable for more than the length passed, so it also stays NUL-terminated.
    unsafe { libc::gethostname(name.as_mut_ptr().cast(), name.len() - 1) };
    CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned()
}

/// The cores on which this process may run, as text. It is empty on macOS, where every process may use all cores.
fn get_cpu_affinity() -> String {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    status.lines().find(|line| line.starts_with("Cpus_allowed_list:")).unwrap_or_default().into()
}

/// The data that each process contributes to the initial all-gather.
struct ProcessRecord<'a> {
    device_count: usize,
    host: &'a str,
    cpu_affinity: &'a str,
    /// The error from loading MPI, or empty.
    mpi_error: &'a str,
}

impl<'a> ProcessRecord<'a> {
    fn parse(text: &'a str) -> Option<Self> {
        let mut lines = text.splitn(4, '\n');
        let devices = lines.next()?.parse().ok().filter(|&devices| devices <= MAX_DEVICES_PER_PROCESS)?;
        Some(Self { device_count: devices, host: lines.next()?, cpu_affinity: lines.next()?, mpi_error: lines.next()? })
    }
}
