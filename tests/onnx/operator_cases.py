"""Compares with ONNX Runtime what the node tests leave out: `com.microsoft`, control flow, and rare attributes."""

import sys
from collections.abc import Iterator

import numpy as np
import onnx
import onnx.parser
from reference import Case, compare_cases
from runner import Runner, make_parser

RNG = np.random.default_rng(0)
HEADER = '<ir_version: 10, opset_import: ["" : 21, "com.microsoft" : 1, "local" : 1]>'


def floats(*shape):
    return np.asarray(RNG.standard_normal(shape), np.float32)


def scales(*shape):
    return np.asarray(RNG.uniform(0.01, 0.03, shape), np.float32)


def codes(dtype, *shape):
    return np.asarray(RNG.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True))


def int32(values):
    return np.array(values, np.int32)


def make_case(operator, inputs, output_count=1, opset=21, omitted_outputs=(), **attributes) -> Case:
    """A model of one node. `None` is an omitted input."""
    domain, _, op_type = operator.rpartition(".")
    names = ["" if array is None else f"x{index}" for index, array in enumerate(inputs)]
    outputs = ["" if index in omitted_outputs else f"y{index}" for index in range(output_count)]
    arrays = {name: np.asarray(array) for name, array in zip(names, inputs, strict=True) if name}
    graph = onnx.helper.make_graph(
        [onnx.helper.make_node(op_type, names, outputs, domain=domain and "com.microsoft", **attributes)],
        op_type,
        [
            onnx.helper.make_tensor_value_info(name, onnx.helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
            for name, array in arrays.items()
        ],
        [onnx.ValueInfoProto(name=name) for name in outputs if name],
    )
    opsets = [onnx.helper.make_opsetid("", opset), onnx.helper.make_opsetid("com.microsoft", 1)]
    model = onnx.helper.make_model(graph, opset_imports=opsets, ir_version=10)
    return Case(f"{operator} {[array.shape for array in arrays.values()][:4]} {attributes}", model, arrays)


def list_fused_cases() -> Iterator[Case]:
    x, vector = floats(2, 5, 16), floats(16)
    yield from (make_case(f"ms.{name}", [x]) for name in ["Gelu", "FastGelu", "QuickGelu"])
    yield from (make_case(f"ms.{name}", [x, vector]) for name in ["BiasGelu", "FastGelu"])
    yield make_case("SimplifiedLayerNormalization", [x, vector], axis=-1, epsilon=1e-5)
    skip = [x, floats(2, 5, 16), vector, floats(16)]
    yield make_case("ms.SkipLayerNormalization", [*skip, floats(16)], 4, omitted_outputs=(1, 2))
    yield make_case("ms.SkipSimplifiedLayerNormalization", skip, 4, omitted_outputs=(1, 2), epsilon=0.1)
    ids, mask = [int32([[1, 4, 2], [0, 3, 3]]), int32([[0, 1, 1], [0, 0, 1]])], int32([[1, 1, 0], [1, 1, 1]])
    tables = [floats(5, 16), floats(4, 16), floats(2, 16), vector, floats(16)]
    yield make_case("ms.EmbedLayerNormalization", [*ids, *tables, mask], 2)
    yield make_case("ms.EmbedLayerNormalization", [*ids, *tables, mask, int32([[2, 0, 1]])], 3)
    quantized = [codes(np.uint8, *table.shape) for table in tables]
    parameters = [scales() for _ in tables] + [codes(np.uint8) for _ in tables]
    yield make_case("ms.QEmbedLayerNormalization", [*ids, *quantized, mask, *parameters], 2)
    yield make_case("ms.FusedMatMul", [floats(2, 4, 3), floats(2, 5, 4)], transA=1, transB=1, alpha=0.5)
    yield make_case("ms.FusedMatMul", [floats(3, 2, 4), floats(4, 2, 5)], transBatchA=1, transBatchB=1)
    yield make_case(
        "ms.FusedGemm", [floats(3, 4), floats(4, 5), floats(5)], activation="LeakyRelu", activation_alpha=0.2
    )
    convolution = [floats(1, 2, 5, 5), floats(3, 2, 3, 3), floats(3), floats(1, 3, 3, 3)]
    yield make_case("ms.FusedConv", convolution, activation="HardSigmoid", activation_params=[0.1, 0.4])


def list_attention_cases() -> Iterator[Case]:
    x, projection = floats(2, 3, 16), [floats(16, 48) / 4, floats(48)]
    masks = [
        None,
        int32([2, 3]),
        int32([3, 3, 1, 0]),
        int32([[1, 1, 0], [1, 0, 1]]),
        int32(np.tril(np.ones((2, 3, 3)))),
    ]
    yield from (make_case("ms.Attention", [x, *projection, mask], num_heads=2) for mask in masks)
    yield make_case("ms.Attention", [x, *projection, None, floats(2, 2, 2, 4, 8)], 2, num_heads=2, unidirectional=1)
    sizes = {"qkv_hidden_sizes": [12, 12, 24], "scale": 0.2}
    yield make_case("ms.Attention", [x, *projection, None, None, floats(1, 2, 3, 3)], num_heads=2, **sizes)
    operands = [codes(np.uint8, 2, 3, 16), codes(np.int8, 16, 48) // 2, floats(48), scales(), scales(48) / 4]
    yield make_case("ms.QAttention", [*operands, masks[1], codes(np.uint8), codes(np.int8, 48) // 8], num_heads=2)

    qkv, past = [x, floats(2, 3, 16), floats(2, 3, 16)], [floats(2, 2, 4, 8), floats(2, 2, 4, 8)]
    yield make_case("ms.MultiHeadAttention", [*qkv, floats(48), masks[3], floats(2, 1, 3, 3)], num_heads=2)
    yield make_case("ms.MultiHeadAttention", [*qkv, None, None, None, *past], 3, num_heads=2, unidirectional=1)
    yield make_case("ms.MultiHeadAttention", [x, *past], num_heads=2)

    heads, tables = {"num_heads": 4, "kv_num_heads": 2}, [floats(16, 8), floats(16, 8)]
    for batch, length, capacity, lengths in [(2, 4, 0, [4, 4]), (2, 1, 5, [6, 6]), (2, 1, 9, [3, 6]), (1, 3, 2, [5])]:
        qkv = [floats(batch, length, size) for size in (64, 32, 32)]
        is_valid = np.arange(capacity)[:, None] < (np.array(lengths) - length)[:, None, None, None]
        cache = [floats(batch, 2, capacity, 16) * is_valid for _ in range(2)]
        cache += [int32(lengths) - 1, int32(max(lengths))]
        yield make_case("ms.GroupQueryAttention", [*qkv, *cache], 3, **heads, softcap=2.0, local_window_size=2)
        yield make_case("ms.GroupQueryAttention", [*qkv, *cache, *tables], 3, **heads, do_rotary=1, smooth_softmax=1)
        packed = [np.concatenate(qkv, -1), None, None, *cache, *tables, None, None, floats(4)]
        yield make_case("ms.GroupQueryAttention", packed, 3, **heads, do_rotary=1, rotary_interleaved=1)
    yield make_case("ms.RotaryEmbedding", [floats(2, 3, 32), np.array([2]), *tables])
    partial = {"interleaved": 1, "rotary_embedding_dim": 16, "num_heads": 2}
    yield make_case("ms.RotaryEmbedding", [floats(1, 2, 3, 24), np.array([[4, 1, 7]]), *tables], **partial)


def list_quantized_cases() -> Iterator[Case]:
    for dtype in np.uint8, np.int8:
        a, b, zero = codes(np.uint8, 2, 3, 20), codes(dtype, 20, 6) // 2, codes(dtype, 6)
        yield make_case("MatMulInteger", [a, b, codes(np.uint8), zero])
        yield make_case("MatMulInteger", [a[0, 0], b])
        yield embed_input(make_case("MatMulInteger", [a, codes(dtype, 20, 300) // 2, codes(np.uint8)]), "x1")
        yield make_case("ms.DynamicQuantizeMatMul", [floats(2, 3, 20), b, scales(6), zero, floats(6)])
        yield make_case("ms.MatMulIntegerToFloat", [a, b, scales(1), scales(6), codes(np.uint8, 1), zero, floats(6)])
        operands = [a[0], scales(), codes(np.uint8), b.T, scales(6), zero, int32(range(6))]
        yield make_case("ms.QGemm", operands, transB=1, alpha=0.5)
        x, y = ([codes(dtype, 1, 4, 5, 4), scales(), codes(dtype)] for _ in range(2))
        output = [scales() * 2, codes(dtype)]
        yield from (make_case(f"ms.QLinear{name}", [*x, *y, *output]) for name in ["Add", "Mul"])
        yield from (make_case(f"ms.QLinear{name}", [*x, *output]) for name in ["Sigmoid", "LeakyRelu"])
        yield make_case("ms.QLinearGlobalAveragePool", [*x, *output], channels_last=1)
        yield make_case("ms.QLinearAveragePool", [*x, *output], kernel_shape=[2, 2])
        yield make_case("ms.QLinearConcat", [*output, *x, *y], axis=1)
        weights = [codes(dtype, 6, 2, 3, 3) // 2, scales(6) / 8, np.zeros(6, dtype)]
        yield make_case("QLinearConv", [*x, *weights, *output, int32(range(6))], group=2, pads=[1, 0, 1, 0])
    for bits, depth in (4, 96), (4, 40), (8, 64):
        blocks, layout = -(-depth // 32), {"K": depth, "N": 6, "bits": bits, "block_size": 32}
        operands = [floats(2, 3, depth), codes(np.uint8, 6, blocks, 4 * bits), scales(6 * blocks)]
        yield make_case("ms.MatMulNBits", operands, **layout)
        yield make_case(
            "ms.MatMulNBits", [*operands, codes(np.uint8, 6 * -(-blocks * bits // 8)), None, floats(6)], **layout
        )
    operands = [codes(np.uint8, 5, 32), np.array([[4, 0], [1, -1]]), scales(5, 4)]
    yield make_case("ms.GatherBlockQuantized", operands, block_size=16)
    yield make_case("ms.GatherBlockQuantized", [*operands, codes(np.uint8, 5, 2)], block_size=16)


def embed_input(case: Case, name: str) -> Case:
    """Makes the input `name` an initializer."""
    case.model.graph.initializer.append(onnx.numpy_helper.from_array(case.inputs.pop(name), name))
    return case


def list_attribute_cases() -> Iterator[Case]:
    image = floats(2, 4, 7, 6)
    yield make_case("ConvTranspose", [image, floats(4, 3, 3, 2), floats(6)], group=2, strides=[2, 3], pads=[1, 0, 2, 1])
    yield make_case("ConvTranspose", [image, floats(4, 1, 4, 3)], strides=[3, 2], auto_pad="SAME_LOWER")
    window = {"kernel_shape": [3, 2], "strides": [2, 3], "pads": [1, 0, 0, 1], "ceil_mode": 1}
    yield make_case("MaxPool", [image], 2, **window)
    yield from (make_case("AveragePool", [image], count_include_pad=flag, **window) for flag in (0, 1))
    yield make_case("Softmax", [image], opset=11, axis=2)
    yield make_case("Slice", [image], opset=9, starts=[1, -3], ends=[100, -1], axes=[1, 3])
    yield make_case("Slice", [image, *np.array([[-1, 9], [-(2**63), 1], [2, 3], [-3, -1]])])
    yield make_case("Pad", [image], opset=9, pads=[0, 0, 1, 2, 0, 0, 3, 1], mode="reflect")
    yield make_case("Clip", [image], opset=9, min=-0.5)
    yield make_case("TopK", [image], 2, opset=9, k=2, axis=2)
    yield make_case("Resize", [image, np.array([1, 1, 0.6, 1.5], np.float32)], opset=10)
    yield make_case("Upsample", [image, np.array([1, 1, 2, 1.5], np.float32)], opset=9, mode="linear")
    yield make_case("Einsum", [floats(2, 3, 3), floats(1, 3, 4), floats(4, 5)], equation="...ii,...ij,jk->k...")
    for name, gate_count, activations in ("RNN", 1, ["Relu"]), ("GRU", 3, ["HardSigmoid", "Tanh"]), ("LSTM", 4, None):
        weights = [floats(2, 3 * gate_count, 4), floats(2, 3 * gate_count, 3), floats(2, 6 * gate_count)]
        options = {"activations": activations * 2} if activations else {"input_forget": 1}
        options |= (
            {"linear_before_reset": 1, "activation_alpha": [0.3, 0.1], "activation_beta": [0.4, 0.6]}
            if name == "GRU"
            else {}
        )
        inputs = [floats(5, 2, 4), *weights, int32([5, 3]), floats(2, 2, 3)]
        yield make_case(name, inputs, 2, hidden_size=3, direction="bidirectional", **options)


GRAPHS = {
    "a branch on data, with captures": """
        g (float[2, 3] x) => (float[] y) {
            sum = ReduceSum <keepdims = 0> (x)
            zero = Constant <value_float = 0.0> ()
            shape = Shape (x)
            is_positive = Greater (sum, zero)
            y = If (is_positive) <
                then_branch = t () => (float[] a) { filled = Expand (sum, shape) a = Neg (filled) },
                else_branch = e () => (float[] b) { b = Mul (x, sum) }>
        }""",
    "a loop that ends on data": """
        g (float[2, 3] x) => (float[] y) <bool start = {1}, float limit = {1000}> {
            y = Loop ("", start, x) <body = b (int64 i, bool c, float[] state) => (bool proceed, float[] next) {
                doubled = Add (state, state)
                next = Add (doubled, x)
                norm = ReduceL2 <keepdims = 0> (next)
                proceed = Less (norm, limit)
            }>
        }""",
    "a counted loop with a scan output": """
        g (float[2, 3] x) => (float[] y, float[] rows) <bool start = {1}, int64 count = {2}> {
            y, rows = Loop (count, start, x) <
                body = b (int64 i, bool c, float[] state) => (bool proceed, float[] next, float[] row) {
                proceed = Identity (c)
                row = Gather (state, i)
                next = Add (state, row)
            }>
        }""",
    "a loop whose state grows": """
        g (float[2, 3] x) => (float[] y) <bool start = {1}> {
            count = Size (x)
            y = Loop (count, start, x) <body = b (int64 i, bool c, float[] state) => (bool proceed, float[] next) {
                proceed = Identity (c)
                negated = Neg (state)
                next = Concat <axis = 1> (negated, x)
            }>
        }""",
    "a sequence": """
        g (float[2, 3] x) => (float[] y) <int64 first = {0}> {
            columns = SplitToSequence <axis = 1, keepdims = 0> (x)
            column = SequenceAt (columns, first)
            rest = SequenceErase (columns, first)
            rotated = SequenceInsert (rest, column)
            y = ConcatFromSequence <axis = 0, new_axis = 1> (rotated)
        }""",
    "a reversed scan": """
        g (float[2, 3] x) => (float[] y, float[] sums) <float[2] zeros = {0, 0}> {
            y, sums = Scan (zeros, x) <num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1],
                scan_output_axes = [-1], body = b (float[2] state, float[2] column) => (float[2] next, float[2] sum) {
                next = Add (state, column)
                sum = Neg (next)
            }>
        }""",
    "functions with attributes": """
        g (float[2, 3] x) => (float[] y) { a = local.Leak <slope = 0.5> (x) y = local.Leak (a) }
        <domain: "local", opset_import: ["" : 21]>
        Leak <slope: float = 0.25> (x) => (y) { y = LeakyRelu <alpha: float = @slope> (x) }""",
}


def list_graph_cases() -> Iterator[Case]:
    x = floats(2, 3)
    for name, text in GRAPHS.items():
        yield from (Case(name, onnx.parser.parse_model(HEADER + text), {"x": sign * x}) for sign in (1, -1))


def list_cases() -> Iterator[Case]:
    for list_group in (
        list_fused_cases,
        list_attention_cases,
        list_quantized_cases,
        list_attribute_cases,
        list_graph_cases,
    ):
        yield from list_group()


if __name__ == "__main__":
    options = make_parser(__doc__).parse_args()
    sys.exit(compare_cases(Runner(options.runner, options.backend), list_cases(), options.filter) > 0)
