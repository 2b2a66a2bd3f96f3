"""MobileNetV2 for one 224 x 224 image as TOSA text, with seeded random weights.

The int8 form is quantised as TensorFlow Lite does it: weights by channel and symmetric, activations with zero points,
double rounding, and residual sums in 32 bits.
"""

import math
from typing import NamedTuple

import numpy as np

INPUT_SHAPE = (1, 224, 224, 3)
# The expansion, the channels, the number of blocks and the first block's stride, for each stage.
STAGES = [(1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2), (6, 96, 3, 1), (6, 160, 3, 2), (6, 320, 1, 1)]
DTYPES = {"f32": np.float32, "i8": np.int8, "i32": np.int32}


class Tensor(NamedTuple):
    name: str
    shape: tuple[int, ...]
    dtype: str
    zero_point: int = 0

    @property
    def type(self):
        return f"tensor<{'x'.join(map(str, self.shape))}x{self.dtype}>"


class Network:
    def __init__(self, dtype):
        self.dtype, self.lines, self.random = dtype, [], np.random.default_rng(0)
        self.accumulator = "i32" if dtype == "i8" else "f32"

    def emit_op(self, name, operands, attributes, shape, dtype):
        result = Tensor(f"%{len(self.lines)}", tuple(shape), dtype)
        names, types = (", ".join(getattr(operand, field) for operand in operands) for field in ("name", "type"))
        self.lines.append(f'{result.name} = "tosa.{name}"({names}) {{{attributes}}} : ({types}) -> {result.type}')
        return result

    def emit_constant(self, values, dtype):
        array = np.atleast_1d(values).astype(DTYPES[dtype])
        data = f'values = dense<"0x{array.tobytes().hex()}"> : {Tensor("", array.shape, dtype).type}'
        return self.emit_op("const", [], data, array.shape, dtype)

    def rescale(self, x, scales, dtype, zero_point):
        fractions, exponents = np.frexp(np.atleast_1d(scales))
        operands = [x, self.emit_constant(fractions * 2**31, "i32"), self.emit_constant(31 - exponents, "i8")]
        operands += [self.emit_constant(x.zero_point, x.dtype), self.emit_constant(zero_point, dtype)]
        attributes = (
            f"scale32 = true, rounding_mode = #tosa.rounding_mode<DOUBLE_ROUND>, input_unsigned = false, "
            f"output_unsigned = false, per_channel = {str(len(fractions) > 1).lower()}"
        )
        return self.emit_op("rescale", operands, attributes, x.shape, dtype)._replace(zero_point=zero_point)

    def convolve(self, x, outputs, size=1, stride=1, depthwise=False, relu=True):
        _, extent, _, inputs = x.shape
        shape = (size, size, inputs, 1) if depthwise else (outputs, size, size, inputs)
        gain = math.sqrt((2 if relu else 1) * outputs / math.prod(shape))
        weights, bias = self.random.normal(size=shape), self.random.normal(size=outputs)
        scales = (32, 300) if self.dtype == "i8" else (gain, 0.1)
        operands = [x, self.emit_constant(np.clip(weights * scales[0], -127, 127), self.dtype)]
        operands += [self.emit_constant(bias * scales[1], self.accumulator)]
        operands += [self.emit_constant(x.zero_point, self.dtype), self.emit_constant(0, self.dtype)]
        low, high = (size - stride) // 2, (size - stride + 1) // 2
        attributes = (
            f"acc_type = {self.accumulator}, dilation = array<i64: 1, 1>, stride = array<i64: {stride}, {stride}>, "
            f"pad = array<i64: {low}, {high}, {low}, {high}>"
        )
        result_shape = (1, extent // stride, extent // stride, outputs)
        y = self.emit_op(
            "depthwise_conv2d" if depthwise else "conv2d", operands, attributes, result_shape, self.accumulator
        )
        if self.dtype == "i8":
            # The zero point of -128 makes saturation the ReLU.
            return self.rescale(y, gain / 32 * self.random.uniform(0.8, 1.2, outputs), "i8", -128 if relu else 3)
        return self.emit_op("clamp", [y], "min_val = 0.0 : f32, max_val = 6.0 : f32", y.shape, "f32") if relu else y

    def add(self, x, y):
        if self.dtype == "f32":
            return self.emit_op("add", [x, y], "", x.shape, "f32")
        widened = [self.rescale(operand, 0.6 * 2**19, "i32", 0) for operand in (x, y)]
        return self.rescale(self.emit_op("add", widened, "", x.shape, "i32"), 1.1 * 2**-19, "i8", -2)

    def average(self, x):
        attributes = (
            f"acc_type = {self.accumulator}, kernel = array<i64: {x.shape[1]}, {x.shape[2]}>, "
            "stride = array<i64: 1, 1>, pad = array<i64: 0, 0, 0, 0>"
        )
        zero_point = self.emit_constant(x.zero_point, x.dtype)
        return self.emit_op(
            "avg_pool2d", [x, zero_point, zero_point], attributes, (1, 1, 1, x.shape[3]), x.dtype
        )._replace(zero_point=x.zero_point)


def build_program(dtype):
    net = Network(dtype)
    image = Tensor("%image", INPUT_SHAPE, dtype, -1 if dtype == "i8" else 0)
    x = net.convolve(image, 32, size=3, stride=2)
    for expansion, channels, blocks, first_stride in STAGES:
        for stride in [first_stride] + [1] * (blocks - 1):
            y = net.convolve(x, x.shape[3] * expansion) if expansion > 1 else x
            y = net.convolve(y, y.shape[3], size=3, stride=stride, depthwise=True)
            y = net.convolve(y, channels, relu=False)
            x = net.add(x, y) if x.shape == y.shape else y
    x = net.convolve(net.average(net.convolve(x, 1280)), 1000, relu=False)
    body = "\n  ".join([*net.lines, f"return {x.name} : {x.type}"])
    return f"func.func @main({image.name}: {image.type}) -> {x.type} {{\n  {body}\n}}\n"


def create_image(dtype):
    values = np.random.default_rng(1).uniform(-1, 1, INPUT_SHAPE)
    return (values * (127 if dtype == "i8" else 1)).astype(DTYPES[dtype])
