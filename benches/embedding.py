"""Times an embedding service: all-MiniLM-L6-v2 on requests of varying length, each engine in a new process.

`cargo xtask embedding` builds the Rust workers and runs this. A worker prints its first embedding at once, and then its
load time, the CPU time of all requests and their latencies, in seconds, as JSON.
"""

import argparse
import importlib
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

REQUEST_COUNT = 200
INPUT_NAMES = ["input_ids", "attention_mask", "token_type_ids"]
Runner = Callable[[list[Any]], Any]


def load_onnxruntime(path: str, thread_count: int) -> Runner:
    onnxruntime = importlib.import_module("onnxruntime")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = thread_count
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return lambda inputs: session.run(None, dict(zip(INPUT_NAMES, inputs, strict=True)))[0]


def load_tract(path: str, _thread_count: int) -> Runner:
    runnable = importlib.import_module("tract").onnx().load(path).into_model().into_runnable()
    return lambda inputs: runnable.run(inputs)[0].to_numpy()


LOADERS = {"onnxruntime": load_onnxruntime, "tract": load_tract}


def serve_requests(engine: str, model_path: str, requests_path: str) -> None:
    requests = [np.array([line.split()], np.int64) for line in Path(requests_path).read_text().splitlines()]
    importlib.import_module(engine)
    start = time.perf_counter()
    run_model = LOADERS[engine](model_path, len(os.sched_getaffinity(0)))
    load_seconds, cpu_start, latencies = time.perf_counter() - start, time.process_time(), []
    for ids in requests:
        start = time.perf_counter()
        embedding = run_model([ids, np.ones_like(ids), np.zeros_like(ids)])[0].mean(0)
        latencies.append(time.perf_counter() - start)
        if len(latencies) == 1:
            print(json.dumps(embedding.tolist()), flush=True)
    print(json.dumps([load_seconds, time.process_time() - cpu_start, latencies]))


def format_requests() -> str:
    """Token ids between [CLS] and [SEP]. Lengths are log-normal around 40, and from 4 to 256."""
    random = np.random.default_rng(0)
    lengths = np.clip(random.lognormal(np.log(40), 0.8, REQUEST_COUNT), 4, 256).astype(int)
    requests = [[101, *random.integers(1000, 30000, length - 2), 102] for length in lengths]
    print(f"{REQUEST_COUNT} requests of {len(set(lengths))} lengths, with a mean of {lengths.mean():.0f} tokens")
    return "\n".join(" ".join(map(str, ids)) for ids in requests)


def measure_worker(command: list[str]) -> tuple[Any, list[float]]:
    """Returns the first embedding, and the columns of the table."""
    start = time.perf_counter()
    environment = os.environ | {"ORT_DISABLE_TELEMETRY": "1", "OPENBLAS_NUM_THREADS": "1"}
    process = subprocess.Popen(command, stdout=subprocess.PIPE, env=environment)
    assert process.stdout is not None
    first_line = process.stdout.readline()
    first_seconds = time.perf_counter() - start
    report = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    load_seconds, cpu_seconds, latencies = json.loads(report)
    seconds = [cpu_seconds, *np.percentile(latencies, [50, 99]), first_seconds, load_seconds + latencies[0]]
    return np.array(json.loads(first_line)), [1e3 * value for value in seconds] + [usage.ru_maxrss / 1024]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--onnx", required=True, help="the ONNX file")
    parser.add_argument("--ferro", action="append", default=[], metavar="LABEL=COMMAND", help="a Ferro worker")
    parser.add_argument("--candle", nargs=2, metavar=("WORKER", "MODEL_DIRECTORY"))
    parser.add_argument("--threads", type=int, default=1, help="the number of cores for each engine")
    arguments = parser.parse_args()
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: arguments.threads])
    commands = {engine: [sys.executable, __file__, "serve", engine, arguments.onnx] for engine in LOADERS}
    for label, command in (worker.split("=", 1) for worker in arguments.ferro):
        commands[label] = [*command.split(), arguments.onnx]
    if arguments.candle:
        commands["candle"] = arguments.candle

    with tempfile.NamedTemporaryFile("w") as requests:
        print(format_requests(), file=requests, flush=True)
        # Every engine finds the model in the page cache.
        Path(arguments.onnx).read_bytes()
        print("| Engine | CPU ms | p50 ms | p99 ms | Start to first ms | Load to first ms | Peak MB | Difference |")
        print("| --- |" + " ---: |" * 7)
        reference = None
        for label, command in commands.items():
            embedding, columns = measure_worker([*command, requests.name])
            reference = embedding if reference is None else reference
            cells = [label, *(f"{value:.1f}" for value in columns), f"{np.abs(embedding - reference).max():.0e}"]
            print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["serve"]:
        serve_requests(*sys.argv[2:])
    else:
        main()
