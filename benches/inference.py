"""Times MiniLM and ResNet-18 through JAX, with the weights as arguments, beside ONNX Runtime and OpenVINO.

The engines take turns, and each figure is the median of its calls in milliseconds. It needs the packages of
programs/requirements.txt, and downloads the models from Hugging Face.
"""

import argparse
import os
import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import onnx
import onnxruntime
import openvino
from huggingface_hub import hf_hub_download
from jax import lax
from programs.pretrained import checkpoint, embed_with_minilm

TOKEN_SHAPES = [(1, 8), (1, 16), (1, 32), (1, 128), (8, 64)]
# The threads of every engine stop spinning within this time.
PAUSE_SECONDS = 0.05

Weights = dict[str, Any]


class Case(NamedTuple):
    name: str
    calls: dict[str, Callable[[], Any]]  # by engine, Ferro first
    tolerance: float  # on the norm of the difference from Ferro's result, relative to the norm of that


def load_peers(model: str | bytes, thread_count: int) -> dict[str, Callable[[Weights], Any]]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = thread_count
    session = onnxruntime.InferenceSession(model, options)
    core = openvino.Core()
    settings = {"INFERENCE_NUM_THREADS": thread_count, "INFERENCE_PRECISION_HINT": "f32"}
    request = core.compile_model(core.read_model(model), "CPU", settings).create_infer_request()
    return {"ONNX Runtime": lambda feed: session.run(None, feed)[0], "OpenVINO": lambda feed: request.infer(feed)[0]}


def quantize(x: Any) -> tuple[Any, Any]:
    """Returns symmetric int8 values, and a scale for each row."""
    scale = jnp.abs(x).max(-1, keepdims=True) / 127
    return jnp.round(x * (1 / scale)).astype(jnp.int8), scale


def apply_int8_linear(p: Weights, name: str, x: Any) -> Any:
    (values, scale), (weight, weight_scale) = quantize(x), p[f"{name}.weight"]
    product = jnp.einsum("btk,nk->btn", values, weight, preferred_element_type=jnp.int32)
    return product * scale * weight_scale[:, 0] + p[f"{name}.bias"]


def pool_tokens(states: Any) -> Any:
    mean = states.mean(1)
    return mean / np.linalg.norm(mean, axis=1, keepdims=True)


def list_minilm_cases(thread_count: int, is_int8: bool) -> Iterator[Case]:
    p = checkpoint("sentence-transformers/all-MiniLM-L6-v2")
    p = {name: jnp.copy(array) for name, array in p.items()}
    embed = jax.jit(embed_with_minilm)
    if is_int8:
        p |= {name: quantize(array) for name, array in p.items() if name.startswith("encoder") and array.ndim == 2}
        embed = jax.jit(lambda *args: embed_with_minilm(*args, apply_int8_linear))
    model = hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/model{'_quantized' if is_int8 else ''}.onnx")
    peers = load_peers(model, thread_count)
    for shape in TOKEN_SHAPES:
        tokens, present = np.random.default_rng(0).integers(1000, 30000, shape), np.ones(shape, bool)
        feed = {"input_ids": tokens, "attention_mask": present.astype(np.int64), "token_type_ids": 0 * tokens}
        calls = {"Ferro": lambda tokens=tokens, present=present: np.asarray(embed(p, tokens, present))}
        calls |= {name: lambda run=run, feed=feed: pool_tokens(run(feed)) for name, run in peers.items()}
        yield Case(f"MiniLM {'int8' if is_int8 else 'f32'} {shape[0]}x{shape[1]}", calls, 0.3 if is_int8 else 1e-4)


class JaxLayers:
    def __init__(self, p: Weights) -> None:
        self.p = p

    def convolve(self, x: Any, convolution: str, norm: str, stride: int) -> Any:
        weight = self.p[f"{convolution}.weight"]
        x = lax.conv_general_dilated(x, weight, (stride, stride), [(weight.shape[2] // 2,) * 2] * 2)
        parts = ("weight", "bias", "running_mean", "running_var")
        scale, shift, mean, variance = (self.p[f"{norm}.{part}"][:, None, None] for part in parts)
        return (x - mean) * lax.rsqrt(variance + 1e-5) * scale + shift

    def activate(self, x: Any, residual: Any = None) -> Any:
        return jax.nn.relu(x if residual is None else x + residual)

    def pool(self, x: Any) -> Any:
        return lax.reduce_window(x, -jnp.inf, lax.max, (1, 1, 3, 3), (1, 1, 2, 2), [(0, 0), (0, 0), (1, 1), (1, 1)])

    def classify(self, x: Any) -> Any:
        return x.mean((2, 3)) @ self.p["fc.weight"].T + self.p["fc.bias"]


class OnnxLayers:
    def __init__(self, p: Weights) -> None:
        self.p = p
        self.nodes: list[Any] = []

    def add_node(self, op: str, *inputs: str, **attributes: Any) -> str:
        self.nodes.append(onnx.helper.make_node(op, inputs, [f"value_{len(self.nodes)}"], **attributes))
        return str(self.nodes[-1].output[0])

    def convolve(self, x: str, convolution: str, norm: str, stride: int) -> str:
        pads = [self.p[f"{convolution}.weight"].shape[2] // 2] * 4
        x = self.add_node("Conv", x, f"{convolution}.weight", strides=[stride] * 2, pads=pads)
        parts = ("weight", "bias", "running_mean", "running_var")
        return self.add_node("BatchNormalization", x, *(f"{norm}.{part}" for part in parts))

    def activate(self, x: str, residual: str | None = None) -> str:
        return self.add_node("Relu", x if residual is None else self.add_node("Add", x, residual))

    def pool(self, x: str) -> str:
        return self.add_node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)

    def classify(self, x: str) -> str:
        features = self.add_node("Flatten", self.add_node("GlobalAveragePool", x))
        return self.add_node("Gemm", features, "fc.weight", "fc.bias", transB=1)


def apply_resnet(layers: JaxLayers | OnnxLayers, x: Any) -> Any:
    x = layers.pool(layers.activate(layers.convolve(x, "conv1", "bn1", 2)))
    for stage in range(1, 5):
        for block in range(2):
            name, stride = f"layer{stage}.{block}", 2 if stage > 1 and block == 0 else 1
            y = layers.activate(layers.convolve(x, f"{name}.conv1", f"{name}.bn1", stride))
            y = layers.convolve(y, f"{name}.conv2", f"{name}.bn2", 1)
            if stride > 1:
                x = layers.convolve(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
            x = layers.activate(y, x)
    return layers.classify(x)


def list_resnet_cases(thread_count: int) -> Iterator[Case]:
    p = checkpoint("timm/resnet18.a1_in1k")
    image = np.random.default_rng(0).standard_normal((1, 3, 224, 224), np.float32)
    layers = OnnxLayers(p)
    signature = [("image", image.shape), (apply_resnet(layers, "image"), (1, 1000))]
    image_info, result_info = (onnx.helper.make_tensor_value_info(name, 1, shape) for name, shape in signature)
    initializers = [onnx.numpy_helper.from_array(array, name) for name, array in p.items()]
    graph = onnx.helper.make_graph(layers.nodes, "resnet", [image_info], [result_info], initializers)
    model = onnx.helper.make_model(graph, ir_version=8, opset_imports=[onnx.helper.make_opsetid("", 17)])
    classify, arrays = jax.jit(lambda p, x: apply_resnet(JaxLayers(p), x)), jax.tree.map(jnp.copy, p)
    calls = {"Ferro": lambda: np.asarray(classify(arrays, image))}
    peers = load_peers(model.SerializeToString(), thread_count)
    calls |= {name: lambda run=run: run({"image": image}) for name, run in peers.items()}
    yield Case("ResNet-18 f32 1x3x224x224", calls, 1e-4)


def time_calls(call: Callable[[], Any], seconds: float) -> list[float]:
    time.sleep(PAUSE_SECONDS)
    call()
    durations: list[float] = []
    while sum(durations) < seconds:
        start = time.perf_counter()
        call()
        durations.append(time.perf_counter() - start)
    return durations


def report_case(case: Case, options: argparse.Namespace) -> None:
    results = {name: call() for name, call in case.calls.items()}
    for name, result in results.items():
        error = np.linalg.norm(result - results["Ferro"]) / np.linalg.norm(results["Ferro"])
        if not error <= case.tolerance:
            raise AssertionError(f"{case.name}: {name} differs from Ferro by {error}")
    time_calls(case.calls["Ferro"], options.warm_up)
    durations: dict[str, list[float]] = {name: [] for name in case.calls}
    for _ in range(options.rounds):
        for name, call in case.calls.items():
            durations[name] += time_calls(call, options.seconds)
    medians = {name: 1e3 * statistics.median(times) for name, times in durations.items()}
    ferro, *peers = medians.values()
    columns = "  ".join(f"{name} {median:7.2f}" for name, median in medians.items())
    print(f"{case.name:26} {columns}  {min(peers) / ferro:5.2f}x the faster", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=0.15, help="for each engine in each round")
    parser.add_argument("--warm-up", type=float, default=1.0, help="seconds for Ferro to compile its kernels")
    parser.add_argument("--only", default="", help="run the cases whose names contain this")
    options = parser.parse_args()
    os.environ["FERRO_THREADS"] = str(options.threads)
    suites = [list_minilm_cases(options.threads, is_int8) for is_int8 in (False, True)]
    for suite in [*suites, list_resnet_cases(options.threads)]:
        for case in suite:
            if options.only in case.name:
                report_case(case, options)


if __name__ == "__main__":
    main()
