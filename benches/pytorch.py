#!/usr/bin/env python3
"""Time PyTorch models on Ferro, on XLA's CPU client and in eager mode, and check that their results agree.

Ferro and XLA run under PyTorch/XLA with its default settings. `cargo xtask clients` installs PyTorch and runs this.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

BERT = "google-bert/bert-base-uncased"
# The value of PJRT_DEVICE for each engine.
ENGINES = {"eager": "", "XLA": "CPU", "Ferro": "FERRO"}
# The first steps compile: the optimizer's state exists only from the second.
WARM_UP_STEPS = 4
# Training amplifies rounding errors, so only this many steps are compared.
COMPARED_STEPS = 8
TOLERANCE = 1e-3
# PyTorch/XLA would otherwise ask a metadata server about TPUs.
OFFLINE_VARIABLES = {"TPU_SKIP_MDS_QUERY": "1", "HF_HUB_OFFLINE": "1"}

Step = Callable[[], Any]


def create_training_step(model: Any, inputs: Any, labels: Any, device: str) -> Step:
    import torch

    model, inputs, labels = model.to(device), inputs.to(device), labels.to(device)
    # Without `capturable`, the step count is a Python number, and so a new constant in every step's graph.
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, capturable=device == "xla")

    def step() -> Any:
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(model(inputs).flatten(0, -2), labels.flatten())
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step


def create_cnn(device: str) -> Step:
    """Three blocks of convolution, batch norm, ReLU and pooling, on 64 images of 32x32."""
    import torch
    from torch import nn

    blocks = [
        nn.Sequential(nn.Conv2d(inner, outer, 3, padding=1), nn.BatchNorm2d(outer), nn.ReLU(), nn.MaxPool2d(2))
        for inner, outer in [(3, 32), (32, 64), (64, 128)]
    ]
    model = nn.Sequential(*blocks, nn.Flatten(), nn.Linear(128 * 4 * 4, 10))
    return create_training_step(model, torch.randn(64, 3, 32, 32), torch.randint(10, (64,)), device)


def create_transformer(device: str) -> Step:
    """Four encoder layers of width 256 with GELU, on 8 sequences of 128 tokens."""
    import torch
    from torch import nn

    layers = [nn.TransformerEncoderLayer(256, 4, 1024, 0.0, "gelu", batch_first=True) for _ in range(4)]
    model = nn.Sequential(nn.Embedding(1000, 256), *layers, nn.Linear(256, 1000))
    return create_training_step(model, torch.randint(1000, (8, 128)), torch.randint(1000, (8, 128)), device)


def create_bert(device: str) -> Step:
    """Inference with pretrained BERT base, on one sequence of 128 tokens with padding."""
    import torch
    from transformers import AutoModel, AutoTokenizer

    text = "A compiler turns a program that people can read into one that a processor can run. " * 6
    inputs = AutoTokenizer.from_pretrained(BERT)(text, padding="max_length", max_length=128, return_tensors="pt")
    model, inputs = AutoModel.from_pretrained(BERT).to(device), inputs.to(device)
    return torch.no_grad()(lambda: model(**inputs).last_hidden_state[0, 0])


WORKLOADS = {"cnn": create_cnn, "transformer": create_transformer, "bert": create_bert}


def measure_workload(name: str, step_count: int) -> dict[str, Any]:
    import torch

    device, synchronize = "cpu", lambda: None
    if os.environ["PJRT_DEVICE"]:
        import torch_xla

        device, synchronize = "xla", lambda: torch_xla.sync(wait=True)
    torch.manual_seed(0)
    step = WORKLOADS[name](device)
    synchronize()
    results, seconds, cpu_seconds = [], [], []
    for _ in range(WARM_UP_STEPS + step_count):
        start, cpu_start = time.perf_counter(), time.process_time()
        result = step()
        synchronize()
        results.append(result.cpu().flatten().tolist())
        seconds.append(time.perf_counter() - start)
        cpu_seconds.append(time.process_time() - cpu_start)
    return {
        "results": [value for values in results[:COMPARED_STEPS] for value in values],
        "warm_up": sum(seconds[:WARM_UP_STEPS]),
        "step": statistics.median(seconds[WARM_UP_STEPS:]),
        "cpu": statistics.median(cpu_seconds[WARM_UP_STEPS:]),
    }


def run_worker(name: str, engine: str, step_count: int) -> dict[str, Any]:
    environment = os.environ | OFFLINE_VARIABLES | {"PJRT_DEVICE": ENGINES[engine]}
    command = [sys.executable, __file__, name, "--worker", f"--steps={step_count}"]
    return json.loads(subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS), help=", ".join(WORKLOADS))
    parser.add_argument("--steps", type=int, default=20, help="the number of timed steps")
    parser.add_argument("--download", action="store_true", help="only download BERT into Hugging Face's cache")
    parser.add_argument("--worker", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.download:
        from huggingface_hub import snapshot_download

        snapshot_download(BERT, allow_patterns=["config.json", "model.safetensors", "tokenizer*", "vocab.txt"])
        return
    if options.worker:
        print(json.dumps(measure_workload(options.workloads[0], options.steps)))
        return
    print(f"| Workload | Engine | Step, ms | CPU time, ms | First {WARM_UP_STEPS} steps, s | Largest difference |")
    print("| --- | --- | ---: | ---: | ---: | ---: |")
    failures = []
    for name in options.workloads:
        runs = {engine: run_worker(name, engine, options.steps) for engine in ENGINES}
        for engine, run in runs.items():
            pairs = zip(run["results"], runs["eager"]["results"], strict=True)
            differences = [abs(actual - expected) for actual, expected in pairs]
            times = f"{1e3 * run['step']:.0f} | {1e3 * run['cpu']:.0f} | {run['warm_up']:.1f}"
            print(f"| {name} | {engine} | {times} | {max(differences):.0e} |", flush=True)
            if not all(difference <= TOLERANCE for difference in differences):
                failures.append(f"{name} on {engine}")
    if failures:
        sys.exit(f"results differ from eager mode by more than {TOLERANCE}: {', '.join(failures)}")


if __name__ == "__main__":
    main()
