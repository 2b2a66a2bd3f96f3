"""Compares whole models with ONNX Runtime."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from reference import Case, compare_cases, run_reference
from runner import Runner, make_parser

RNG = np.random.default_rng(0)
TOLERANCE = 1e-4
# Dynamic quantisation rounds the activations of each layer, so a difference in a last bit can change a code by one.
# ONNX Runtime's own results differ by 0.05 between its optimisation levels.
QUANTIZED_TOLERANCE = 0.1
# The encoder amplifies rounding errors: those optimisation levels differ by 1e-5, although they share their matmuls.
WHISPER_ENCODER_TOLERANCE = 1e-3


def make_floats(*shape: int) -> np.ndarray:
    return RNG.standard_normal(shape, np.float32)


def list_minilm_cases(_: Path) -> Iterator[Case]:
    for file, tolerance in ("model", TOLERANCE), ("model_quantized", QUANTIZED_TOLERANCE):
        path = Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{file}.onnx"))
        for lengths in [7], [24, 13]:
            mask = (np.arange(lengths[0]) < np.array(lengths)[:, None]).astype(np.int64)
            inputs = {
                "input_ids": RNG.integers(1000, 20000, mask.shape),
                "attention_mask": mask,
                "token_type_ids": 0 * mask,
            }
            yield Case(f"MiniLM {file} {lengths}", path, inputs, tolerance)


def list_light_cases(_: Path) -> Iterator[Case]:
    """Each `ConstantOfShape` of these models stands for a weight, and is replaced with a random one."""
    for path in sorted((Path(onnx.__file__).parent / "backend/test/data/light").glob("*.onnx")):
        model = onnx.load(path)
        graph, model.ir_version = model.graph, 4
        shapes = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
        for node in [node for node in graph.node if node.op_type == "ConstantOfShape"]:
            shape = shapes[node.input[0]]
            noise = RNG.random(shape, np.float32) - np.float32(0.5)
            # A vector may be a variance, so it is positive. A matrix preserves the magnitude of its input.
            weight = (
                noise / 4 + np.float32(0.5) if len(shape) == 1 else noise * np.float32(np.sqrt(12 / shape[1:].prod()))
            )
            graph.initializer.append(onnx.numpy_helper.from_array(weight, node.output[0]))
            graph.node.remove(node)
        # A saturated softmax would hide errors, so its input is compared too.
        graph.output.extend(onnx.ValueInfoProto(name=node.input[0]) for node in graph.node if node.op_type == "Softmax")
        (image,) = (value.name for value in graph.input if value.name not in shapes)
        yield Case(path.stem, model, {image: make_floats(1, 3, 224, 224)}, TOLERANCE)


def list_vision_cases(directory: Path) -> Iterator[Case]:
    for name, batch in ("resnet-50", 2), ("vit", 1):
        yield Case(name, directory / f"{name}.onnx", {"pixel_values": make_floats(batch, 3, 224, 224)}, TOLERANCE)


def list_gpt2_cases(directory: Path) -> Iterator[Case]:
    path, past = directory / "gpt2.onnx", [np.zeros((1, 12, 0, 64), np.float32)] * 24
    for name, tokens in ("prompt", [464, 3139, 286, 4881, 318]), ("cached step", [6342]):
        start, end = past[0].shape[2], past[0].shape[2] + len(tokens)
        inputs = {"input_ids": np.array([tokens]), "attention_mask": np.ones((1, end), np.int64)}
        inputs |= {"position_ids": np.arange(start, end)[None]} | {f"past.{index}": x for index, x in enumerate(past)}
        yield Case(f"GPT-2 {name}", path, inputs, TOLERANCE)
        past = run_reference(path, inputs)[1:] if start == 0 else past


def list_whisper_cases(_: Path) -> Iterator[Case]:
    encoder, decoder = (
        Path(hf_hub_download("Xenova/whisper-tiny", f"onnx/{file}.onnx"))
        for file in ["encoder_model", "decoder_model_merged"]
    )
    features = {"input_features": make_floats(1, 80, 3000) / 4}
    yield Case("Whisper encoder", encoder, features, WHISPER_ENCODER_TOLERANCE)
    names = [
        f"past_key_values.{layer}.{part}.{kind}"
        for layer in range(4)
        for part in ["decoder", "encoder"]
        for kind in ["key", "value"]
    ]
    inputs = {
        "input_ids": np.array([[50258, 50259, 50359]]),
        "encoder_hidden_states": run_reference(encoder, features)[0],
    }
    inputs |= dict.fromkeys(names, np.zeros((1, 6, 0, 64), np.float32)) | {"use_cache_branch": np.array([False])}
    yield Case("Whisper decoder prompt", decoder, inputs, TOLERANCE)
    past = dict(zip(names, run_reference(decoder, inputs)[1 : 1 + len(names)], strict=True))
    inputs = inputs | past | {"input_ids": np.array([[50363]]), "use_cache_branch": np.array([True])}
    yield Case("Whisper decoder cached step", decoder, inputs, TOLERANCE)


def main() -> int:
    parser = make_parser(__doc__)
    parser.add_argument("--exports", type=Path, required=True, help="the output directory of export.py")
    options = parser.parse_args()
    groups = [list_minilm_cases, list_light_cases, list_vision_cases, list_gpt2_cases, list_whisper_cases]
    cases = (case for group in groups if re.search(options.filter, group.__name__) for case in group(options.exports))
    return int(compare_cases(Runner(options.runner, options.backend), cases) > 0)


if __name__ == "__main__":
    sys.exit(main())
