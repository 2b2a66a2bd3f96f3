//! A minimal PMI-1 server that replaces `mpiexec`, so that any launcher can start the processes.
//!
//! `MPI_Init` gets the addresses of the other processes through PMI-1, a line protocol over an inherited descriptor.
//! The server of a real launcher is not used: it would kill the whole job when one process exits.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Write};
use std::net::Shutdown;
use std::os::fd::IntoRawFd;
use std::os::unix::net::UnixStream;
use std::time::SystemTime;
use std::{env, fs, process, thread};

use super::Rendezvous;
use crate::{Error, Result};

const MAX_VALUE_BYTES: usize = 4096;

/// Calls `init` with the environment of a launched process, and handles its PMI requests.
///
/// # Safety
/// No other thread reads the environment from C meanwhile.
pub unsafe fn run_with_server<T>(
    process: usize,
    hosts: &[&str],
    rendezvous: &dyn Rendezvous,
    init: impl FnOnce() -> T,
) -> Result<T> {
    let (server_socket, client_socket) =
        UnixStream::pair().map_err(|error| Error::Unavailable(format!("cannot start MPI: {error}")))?;
    let nodes = assign_node_indices(hosts);
    // MPI names its shared memory after the job, so no two jobs may have one name.
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
    let job_name = rendezvous.all_gather(&format!("ferro-{}-{now}", process::id()))?.swap_remove(0);
    let count_local_processes =
        |range: &[usize]| Some(range.iter().filter(|&&node| node == nodes[process]).count().to_string());
    let variables = [
        ("PMI_FD", Some(client_socket.into_raw_fd().to_string())),
        ("PMI_RANK", Some(process.to_string())),
        ("PMI_SIZE", Some(hosts.len().to_string())),
        ("MPI_LOCALNRANKS", count_local_processes(&nodes)),
        ("MPI_LOCALRANKID", count_local_processes(&nodes[..process])),
        ("MPIR_CVAR_PMI_VERSION", Some("1".into())),
        ("PMI_PORT", None),
    ];
    let swap_variable = |(name, value): (&'static str, Option<std::ffi::OsString>)| {
        let old = env::var_os(name);
        // SAFETY: the caller guarantees that no other thread reads the environment from C.
        unsafe { value.map_or_else(|| env::remove_var(name), |value| env::set_var(name, value)) };
        (name, old)
    };
    let saved = variables.map(|(name, value)| swap_variable((name, value.map(Into::into))));
    let result = thread::scope(|scope| {
        let server = scope.spawn(|| {
            let result = handle_requests(&server_socket, &job_name, &nodes, rendezvous);
            _ = server_socket.shutdown(Shutdown::Both);
            result
        });
        let value = init();
        _ = server_socket.shutdown(Shutdown::Both);
        server.join().expect("the responder does not panic").map(|()| value)
    });
    _ = saved.map(swap_variable);
    result
}

/// Removes the names of MPICH's shared memory, as finalising would. Every process must have mapped it.
pub fn unlink_shared_memory() {
    let maps = fs::read_to_string("/proc/self/maps").unwrap_or_default();
    for path in maps.split_ascii_whitespace().filter(|word| word.starts_with("/dev/shm/mpich_shm_")) {
        _ = fs::remove_file(path);
    }
}

/// Maps each host to a node index, in order of first appearance.
fn assign_node_indices(hosts: &[&str]) -> Vec<usize> {
    let mut node_indices = BTreeMap::new();
    let get_node_index = |&host| {
        let next = node_indices.len();
        *node_indices.entry(host).or_insert(next)
    };
    hosts.iter().map(get_node_index).collect()
}

/// Formats `PMI_process_mapping`: blocks of (first node, node count, processes per node).
fn format_process_mapping(nodes: &[usize]) -> String {
    let runs: Vec<&[usize]> = nodes.chunk_by(|a, b| a == b).collect();
    let blocks = runs.chunk_by(|a, b| a.len() == b.len() && a[0] + 1 == b[0]);
    let blocks: String = blocks.map(|block| format!(",({},{},{})", block[0][0], block.len(), block[0].len())).collect();
    format!("(vector{blocks})")
}

fn handle_requests(
    mut stream: &UnixStream,
    job_name: &str,
    nodes: &[usize],
    rendezvous: &dyn Rendezvous,
) -> Result<()> {
    let mut entries = BTreeMap::from([("PMI_process_mapping".to_owned(), format_process_mapping(nodes))]);
    // The `put` requests since the last barrier, one `key value` line each.
    let mut unpublished = String::new();
    for line in BufReader::new(stream).lines().map_while(|line| line.ok()) {
        let field =
            |name: &str| line.split(' ').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('=')).unwrap_or("");
        let reply = match field("cmd") {
            "init" => "response_to_init pmi_version=1 pmi_subversion=1 rc=0".into(),
            "get_maxes" => format!("maxes rc=0 kvsname_max=256 keylen_max=64 vallen_max={MAX_VALUE_BYTES}"),
            "get_appnum" => "appnum rc=0 appnum=0".into(),
            "get_my_kvsname" => format!("my_kvsname rc=0 kvsname={job_name}"),
            "get_universe_size" => format!("universe_size rc=0 size={}", nodes.len()),
            "put" => {
                unpublished += &format!("{} {}\n", field("key"), field("value"));
                "put_result rc=0".into()
            }
            "get" => match entries.get(field("key")) {
                Some(value) => format!("get_result rc=0 value={value}"),
                None => "get_result rc=1 msg=unknown".into(),
            },
            "barrier_in" => {
                let published = rendezvous.all_gather(&std::mem::take(&mut unpublished))?.concat();
                entries.extend(
                    published
                        .lines()
                        .filter_map(|line| line.split_once(' '))
                        .map(|(key, value)| (key.into(), value.into())),
                );
                "barrier_out rc=0".to_owned()
            }
            _ => return Err(Error::Unavailable(format!("MPI did not start: unsupported PMI request `{line}`"))),
        };
        if stream.write_all(format!("cmd={reply}\n").as_bytes()).is_err() {
            break;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn process_mapping_groups_consecutive_nodes() {
        assert_eq!(
            format_process_mapping(&assign_node_indices(&["x", "x", "b", "b", "c", "x"])),
            "(vector,(0,2,2),(2,1,1),(0,1,1))"
        );
    }
}
