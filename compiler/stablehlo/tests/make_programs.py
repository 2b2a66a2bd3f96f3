"""Writes the programs that this crate's tests read.

Run it with JAX_FERRO=off. Some programs also get a `.results` file with XLA's outputs, as raw bytes.
"""

import pathlib

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax._src.interpreters import mlir
from jax._src.lib import _jax
from jax.extend.backend import get_backend
from jax.extend.core import Primitive
from jax.sharding import Mesh
from jax.sharding import PartitionSpec as P
from jaxlib.mlir import ir

OUTPUT_DIRECTORY = pathlib.Path(__file__).with_name("programs")
MATRIX = jax.ShapeDtypeStruct((2, 3), np.float32)


def lower(function, *arguments, **options):
    return jax.jit(function, **options).lower(*arguments).compiler_ir()


def parse(text):
    return ir.Module.parse(text, mlir.make_ir_context())


def write(name, module, version="1.24.0"):
    (OUTPUT_DIRECTORY / f"{name}.mlirbc").write_bytes(_jax.mlir.serialize_portable_artifact(module, version, True))


def write_with_results(name, module):
    backend = get_backend()
    assert "ferro" not in backend.platform_version, "set JAX_FERRO=off"
    write(name, module)
    results = backend.compile_and_load(module, _jax.DeviceList(tuple(backend.devices())), _jax.CompileOptions())
    data = b"".join(np.asarray(result).tobytes() for result in results.execute([]))
    (OUTPUT_DIRECTORY / f"{name}.results").write_bytes(data)


def random_bits():
    state = np.array([0x0123456789ABCDEF, 2**64 - 2], np.uint64)
    cases = [((), np.uint32), ((3, 5, 5), np.uint32), ((3, 4), np.uint8), ((0, 3), np.uint16), ((3,), np.uint64)]
    return [lax.rng_bit_generator(state, *case, algorithm) for algorithm in lax.RandomAlgorithm for case in cases]


def call_back(x):
    def callee(x):
        return -x

    primitive = Primitive("reenter")
    primitive.def_abstract_eval(lambda x: x)
    emit = lambda _, x: mlir.custom_call("old", result_types=[x.type], operands=[x], called_computations=["callee"])
    mlir.register_lowering(primitive, lambda context, x: emit(context, x).results, inline=True)
    return primitive.bind(jax.jit(callee)(x))


def encodings():
    words = np.array([0x01234567, 0xFEDCBA98], np.uint32)
    pieces = np.arange(-8, 8).astype(np.int8).reshape(2, 8)
    casts = [(words, np.int8), (words, jnp.uint4), (words, np.float64), (pieces, np.int64)]
    flags = [np.array(pattern) for pattern in ([True], [True, False, False], [True] * 9, np.arange(11) % 3 == 0)]
    nibbles = np.array([-8, -1, 7]).astype(jnp.int4)
    return [lax.bitcast_convert_type(*cast) for cast in casts], flags, nibbles


def captures():
    limit, step, bonus = (lax.iota(np.int32, 3) + start for start in (40, 3, 100))

    def body(total):
        return lax.cond(total[0] < 10, lambda: total + step, lambda: lax.fori_loop(0, 2, lambda _, x: x + bonus, total))

    return lax.while_loop(lambda total: total[0] < limit[0], body, step)


def one_device_mesh():
    def local(x):
        moved = lax.ppermute(x, "i", [(0, 0)]) + lax.axis_index("i")
        return lax.psum(moved, "i") + lax.all_gather(x, "i", tiled=True)

    mesh = Mesh(np.array(jax.devices()[:1]), "i")
    return jax.shard_map(local, mesh=mesh, in_specs=P("i"), out_specs=P("i"))(lax.iota(np.int32, 4))


RARE_OPS = """
func.func @main() -> (tensor<2x2xf32>, tensor<2xf32>, tensor<2x2xf32>, tensor<2xf32>, tensor<2x2xf32>) {
  %x = stablehlo.constant dense<[[1.0, 2.0], [5.0, -6.0]]> : tensor<2x2xf32>
  %scale = stablehlo.constant dense<[2.0, 3.0]> : tensor<2xf32>
  %y, %mean, %var = "stablehlo.batch_norm_training"(%x, %scale, %scale) {epsilon = 0.0 : f32, feature_index = 1}
    : (tensor<2x2xf32>, tensor<2xf32>, tensor<2xf32>) -> (tensor<2x2xf32>, tensor<2xf32>, tensor<2xf32>)
  %grad:3 = "stablehlo.batch_norm_grad"(%x, %scale, %scale, %var, %y) {epsilon = 0.0 : f32, feature_index = 1}
    : (tensor<2x2xf32>, tensor<2xf32>, tensor<2xf32>, tensor<2xf32>, tensor<2x2xf32>)
    -> (tensor<2x2xf32>, tensor<2xf32>, tensor<2xf32>)
  %half = stablehlo.constant dense<0.5> : tensor<f32>
  %inner = stablehlo.tuple %half, %x : tuple<tensor<f32>, tensor<2x2xf32>>
  %outer = stablehlo.tuple %inner, %y : tuple<tuple<tensor<f32>, tensor<2x2xf32>>, tensor<2x2xf32>>
  %false = stablehlo.constant dense<false> : tensor<i1>
  %chosen = "stablehlo.if"(%false) ({
    stablehlo.return %x : tensor<2x2xf32>
  }, {
    %last = stablehlo.get_tuple_element %outer[1]
      : (tuple<tuple<tensor<f32>, tensor<2x2xf32>>, tensor<2x2xf32>>) -> tensor<2x2xf32>
    stablehlo.return %last : tensor<2x2xf32>
  }) : (tensor<i1>) -> tensor<2x2xf32>
  %mapped = "stablehlo.map"(%chosen) ({ ^bb0(%a: tensor<f32>):
    %product = stablehlo.multiply %a, %half : tensor<f32>
    stablehlo.return %product : tensor<f32>
  }) {dimensions = array<i64: 0, 1>} : (tensor<2x2xf32>) -> tensor<2x2xf32>
  return %y, %var, %grad#0, %grad#1, %mapped
    : tensor<2x2xf32>, tensor<2xf32>, tensor<2x2xf32>, tensor<2xf32>, tensor<2x2xf32>
}
"""

# XLA rejects this, though the specification allows it.
PROMOTION = """
func.func @main() -> tensor<i32> {
  %bytes = stablehlo.constant dense<100> : tensor<2x3xi8>
  %zero = stablehlo.constant dense<0> : tensor<i8>
  %sum = "stablehlo.reduce"(%bytes, %zero) ({ ^bb0(%a: tensor<i32>, %b: tensor<i32>):
    %both = stablehlo.add %a, %b : tensor<i32>
    stablehlo.return %both : tensor<i32>
  }) {dimensions = array<i64: 1, 0>} : (tensor<2x3xi8>, tensor<i8>) -> tensor<i32>
  return %sum : tensor<i32>
}
"""


def model(x, image):
    features = lax.conv(image, image[:, :, :2], (1,), "SAME")
    pooled = lax.reduce_window(features, -np.inf, lax.max, (1, 1, 2), (1, 1, 2), "VALID")
    gram = lax.erf(x) @ jnp.sin(x).astype(jnp.bfloat16).T
    rows = lax.top_k(gram[0], 1)[1]
    return pooled, x.at[rows].add(x[rows]), jnp.linalg.svd(gram, compute_uv=False), lax.approx_max_k(x, 2)


def foreign(x):
    cube = jax.ShapeDtypeStruct((2, 3, 4), np.float32)
    call = jax.ffi.ffi_call(
        "mine", [x, cube], input_layouts=[(1, 0)], output_layouts=[(1, 0), (1, 2, 0)], input_output_aliases={0: 0}
    )
    return call(x, scale=np.float32(2), name="two", sizes=np.array([5, 5]), nested={"on": True})


def call_chain(length, calls=1, last="return"):
    """Functions of which each calls the next one `calls` times."""
    bodies = [f"call @f{index + 1}() : () -> ()\n" * calls + "return" for index in range(length)] + [last]
    functions = "".join(f"func.func private @f{index}() {{ {body} }}" for index, body in enumerate(bodies))
    return parse(f"func.func @main() {{ call @f0() : () -> ()\n return }} {functions}")


def nested_cases(depth):
    body = "stablehlo.return %index : tensor<i32>"
    for level in range(depth):
        body = f'%{level} = "stablehlo.case"(%index) ({{ {body} }}) : (tensor<i32>) -> tensor<i32>\n'
        body += f"stablehlo.return %{level} : tensor<i32>"
    return parse(f"func.func @main(%index: tensor<i32>) -> tensor<i32> {{ {body} }}")


DONATION = """
func.func @main(%a: tensor<4xi32> {jax.buffer_donor = true}, %b: tensor<4xf32> {jax.buffer_donor = true},
    %c: tensor<4xf32> {tf.aliasing_output = 0 : i32}, %d: tensor<2x3xf32> {jax.buffer_donor = true,
    mhlo.layout_mode = "{0,1}"}) -> (tensor<4xf32>, tensor<4xf32>, tensor<4xf32>,
    tensor<2x3xf32> {mhlo.memory_kind = "pinned_host"}) {
  return %b, %b, %c, %d : tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<2x3xf32>
}
"""


def main():
    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_hlo_source_file_canonicalization_regex", ".*/")
    for function in (random_bits, encodings, captures, one_device_mesh):
        write_with_results(function.__name__, lower(function))
    write_with_results("rare_ops", parse(RARE_OPS))
    for version in ("1.0.0", "1.13.0", "1.24.0", "1.27.0"):
        write(f"model_{version}", lower(model, MATRIX, jax.ShapeDtypeStruct((1, 1, 6), np.float32)), version)
    generic = parse((OUTPUT_DIRECTORY / "pretty.mlir").read_text()).operation.get_asm(print_generic_op_form=True)
    (OUTPUT_DIRECTORY / "generic.mlir").write_text(generic)
    write("promotion", parse(PROMOTION))
    write("foreign", lower(foreign, MATRIX))
    write("donation", parse(DONATION))
    write("unsupported", lower(call_back, MATRIX))
    write("two_partitions", parse("module attributes {mhlo.num_partitions = 2 : i32} { func.func @main() { return } }"))
    write("deep_regions", nested_cases(250))
    write("deep_calls", call_chain(260))
    write("exponential", call_chain(50, calls=2))
    write("recursive", call_chain(1, last="call @f0() : () -> ()\n return"))


if __name__ == "__main__":
    main()
