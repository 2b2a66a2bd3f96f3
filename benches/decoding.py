"""Times the decoding of SmolLM2-135M through JAX with f32, int8 and int4 weights, one call for each token.

Quantised weights have an f32 scale for each 32 elements. `--llama-bench` adds llama.cpp's rate for the same weights as
F32, Q8_0 and Q4_0. It needs the packages of programs/requirements.txt, and downloads the model from Hugging Face.
"""

import argparse
import json
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gguf
import jax
import jax.numpy as jnp
import numpy as np
from huggingface_hub import hf_hub_download
from safetensors.flax import load_file

LAYER_COUNT, WIDTH, HIDDEN_WIDTH, HEAD_COUNT, KEY_HEAD_COUNT, HEAD_WIDTH = 30, 576, 1536, 9, 3, 64
ROPE_BASE, EPSILON = 1e5, 1e-5
GROUP_SIZE, CONTEXT_LENGTH = 32, 32
PROMPT = [504, 3575, 282, 4649, 314]  # "The capital of France is"
EMBEDDING = "model.embed_tokens.weight"

Weights = dict[str, Any]


def quantize_weight(weight: Any, dtype: Any) -> Any:
    if weight.ndim == 1 or dtype == jnp.float32:
        return jnp.copy(weight)
    groups = weight.reshape(len(weight), -1, GROUP_SIZE)
    scales = np.abs(groups).max(-1, keepdims=True) / np.float32(jnp.iinfo(dtype).max)
    return jnp.copy(np.round(groups / scales).astype(np.int8).astype(dtype)), jnp.copy(scales)


def dequantize_weight(weight: Any) -> Any:
    if not isinstance(weight, tuple):
        return weight
    values, scales = weight
    return (values.astype(jnp.float32) * scales).reshape(*values.shape[:-2], -1)


def decode_token(p: Weights, caches: Any, token: Any, position: Any) -> Any:
    def project(name: str, x: Any) -> Any:
        return x @ dequantize_weight(p[f"{name}.weight"]).T

    def normalize(name: str, x: Any) -> Any:
        return x * jax.lax.rsqrt(jnp.square(x).mean() + EPSILON) * p[f"{name}.weight"]

    angles = position * ROPE_BASE ** (-np.arange(0, HEAD_WIDTH, 2, dtype=np.float32) / HEAD_WIDTH)

    def rotate(x: Any) -> Any:
        (low, high), cosine, sine = jnp.split(x, 2, -1), jnp.cos(angles), jnp.sin(angles)
        return jnp.concatenate([low * cosine - high * sine, high * cosine + low * sine], -1)

    x, updated = dequantize_weight(jax.tree.map(lambda array: array[token], p[EMBEDDING])), []
    for layer, (keys, values) in enumerate(caches):
        name = f"model.layers.{layer}"
        y = normalize(f"{name}.input_layernorm", x)
        q, k, v = (
            project(f"{name}.self_attn.{part}_proj", y).reshape(KEY_HEAD_COUNT, -1, HEAD_WIDTH) for part in "qkv"
        )
        keys, values = keys.at[:, position].set(rotate(k)[:, 0]), values.at[:, position].set(v[:, 0])
        scores = jnp.einsum("hgd,htd->hgt", rotate(q), keys) * HEAD_WIDTH**-0.5
        attention = jax.nn.softmax(jnp.where(jnp.arange(CONTEXT_LENGTH) <= position, scores, -jnp.inf))
        x += project(f"{name}.self_attn.o_proj", (attention @ values).ravel())
        y = normalize(f"{name}.post_attention_layernorm", x)
        hidden = jax.nn.silu(project(f"{name}.mlp.gate_proj", y)) * project(f"{name}.mlp.up_proj", y)
        x += project(f"{name}.mlp.down_proj", hidden)
        updated.append((keys, values))
    return project("model.embed_tokens", normalize("model.norm", x)).argmax(), updated


def create_generator(p: Weights) -> Callable[[], tuple[list[int], list[float]]]:
    """Returns a function that decodes greedily, and returns the tokens and the time of each."""
    step = jax.jit(decode_token, donate_argnums=1)
    shape = KEY_HEAD_COUNT, CONTEXT_LENGTH, HEAD_WIDTH

    def generate() -> tuple[list[int], list[float]]:
        caches, tokens, durations = [(jnp.zeros(shape), jnp.zeros(shape)) for _ in range(LAYER_COUNT)], PROMPT[:], []
        for position in range(CONTEXT_LENGTH // 2):
            start = time.perf_counter()
            token, caches = step(p, caches, np.int32(tokens[position]), np.int32(position))
            tokens = [*tokens, int(token)][: max(len(tokens), position + 2)]
            durations.append(time.perf_counter() - start)
        return tokens, durations

    return generate


def measure_llama_cpp(command: str, p: Weights, format_name: str, thread_count: int) -> float:
    """Returns the seconds for a token. Only its time matters, so the heads are not permuted as its RoPE expects."""
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, LAYER_COUNT)
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "model.gguf")
        writer = gguf.GGUFWriter(path, "llama")
        writer.add_block_count(LAYER_COUNT)
        writer.add_context_length(8192)
        writer.add_embedding_length(WIDTH)
        writer.add_feed_forward_length(HIDDEN_WIDTH)
        writer.add_head_count(HEAD_COUNT)
        writer.add_head_count_kv(KEY_HEAD_COUNT)
        writer.add_layer_norm_rms_eps(EPSILON)
        writer.add_vocab_size(len(p[EMBEDDING]))
        writer.add_tokenizer_model("none")
        for name, weight in p.items():
            dtype = gguf.GGMLQuantizationType[format_name if weight.ndim == 2 else "F32"]
            writer.add_tensor(names.get_name(name, (".weight",)), gguf.quants.quantize(weight, dtype), raw_dtype=dtype)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        arguments = ["-m", str(path), "-t", str(thread_count), "-p", "0", "-n", "16", "-r", "5", "-o", "json"]
        report = subprocess.run([command, *arguments], capture_output=True, check=True)
    return 1 / statistics.median(json.loads(report.stdout)[0]["samples_ts"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--llama-bench", metavar="PATH", help="llama.cpp's benchmark command")
    options = parser.parse_args()
    os.environ["FERRO_THREADS"] = str(options.threads)
    tensors = load_file(hf_hub_download("HuggingFaceTB/SmolLM2-135M-Instruct", "model.safetensors"))
    p = {name: np.asarray(tensor).astype(np.float32) for name, tensor in tensors.items()}
    formats = {"F32": jnp.float32, "Q8_0": jnp.int8, "Q4_0": jnp.int4}
    models = {key: {name: quantize_weight(p[name], dtype) for name in p} for key, dtype in formats.items()}
    generators = {key: create_generator(model) for key, model in models.items()}
    tokens = {key: generate()[0] for key, generate in generators.items()}
    durations: dict[str, list[float]] = {key: [] for key in formats}
    for _ in range(options.rounds):
        for key, generate in generators.items():
            durations[key] += generate()[1]
    for key, dtype in formats.items():
        seconds, stored_bytes = statistics.median(durations[key]), sum(x.nbytes for x in jax.tree.leaves(models[key]))
        line = (
            f"{np.dtype(dtype).name:8}{1e3 * seconds:7.2f} ms {statistics.median(durations['F32']) / seconds:5.2f}x f32"
        )
        line += f" {stored_bytes / seconds / 1e9:5.1f} GB/s of weights, tokens {tokens[key][len(PROMPT) :][:4]}"
        if options.llama_bench:
            line += f"; llama.cpp {key} {1e3 * measure_llama_cpp(options.llama_bench, p, key, options.threads):.2f} ms"
        print(line, flush=True)


if __name__ == "__main__":
    main()
