"""Jobs of several processes, on loopback."""

import contextlib
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

WORKER = [sys.executable, str(Path(__file__).with_name("process_worker.py"))]
ENVIRONMENT = os.environ | {
    "JAX_PLATFORMS": "cpu",
    "FERRO_PEER_TIMEOUT": "120",
    "MPIR_CVAR_CH4_NETMOD": "ofi",
    "FI_PROVIDER": "tcp",
    "FI_TCP_IFACE": "lo",
}


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return str(server.getsockname()[1])


def run_job(scenario, process_count, output_count=None, get_process_variables=lambda _: {}, **environment):
    """Returns the line printed by each of the first `output_count` processes, by default all of them."""
    command, environment = [*WORKER, scenario, find_free_port(), str(process_count)], ENVIRONMENT | environment
    with contextlib.ExitStack() as stack:
        workers = []
        for process_id in range(process_count):
            worker = subprocess.Popen(
                [*command, str(process_id)],
                env=environment | get_process_variables(process_id),
                stdout=subprocess.PIPE,
                text=True,
            )
            workers.append(stack.enter_context(worker))
            stack.callback(worker.kill)
        lines = [worker.stdout.readline().strip() for worker in workers[:output_count]]
        if output_count is None:
            assert [worker.wait() for worker in workers] == [0] * process_count
        return lines


def test_four_processes_train_to_the_loss_of_one():
    (single_process_loss,), losses = run_job("train", 1), run_job("train", 4)
    assert float(single_process_loss) < 0.5
    assert len(set(losses)) == 1
    assert float(losses[0]) == pytest.approx(float(single_process_loss), rel=1e-5)


def test_collectives_over_tcp_with_two_devices_in_each_process():
    assert run_job("collectives", 2, JAX_NUM_CPU_DEVICES="2", MPIR_CVAR_NOLOCAL="1") == ["4", "4"]


def test_a_job_under_mpiexec():
    launcher = [Path(sys.executable).with_name("mpiexec.gforker"), "-n", "2"]
    command = [*launcher, *WORKER, "collectives", find_free_port(), "2"]
    job = subprocess.run(command, env=ENVIRONMENT, check=True, stdout=subprocess.PIPE, text=True)
    assert job.stdout.split() == ["2", "2"]


def test_the_others_get_an_error_when_a_process_is_killed():
    for line in run_job("killed", 4, output_count=3, FERRO_PEER_TIMEOUT="8"):
        assert "did not answer within 8 s" in line


def test_the_others_get_an_error_when_a_process_never_arrives():
    (line,) = run_job("absent", 2, output_count=1, FERRO_PEER_TIMEOUT="0.5")
    assert "process 1 did not answer within 0.5 s" in line


def test_a_job_without_mpi_reports_what_to_install():
    for line in run_job("train", 2, FERRO_MPI_LIBRARY="libabsent.so"):
        assert "libabsent.so" in line
        assert "jax-ferro[mpi]" in line
