// A constant second operand is packed by an initializer.
module @jit_pack_constant_once attributes {mhlo.num_partitions = 1 : i32, mhlo.num_replicas = 1 : i32} {
  func.func public @main(%arg0: tensor<24x40xf32> {jax.const = true}, %arg1: tensor<64x24xf32>) -> (tensor<64x40xf32> {jax.result_info = "result"}) {
    %0 = stablehlo.dot_general %arg1, %arg0, contracting_dims = [1] x [0], precision = [DEFAULT, DEFAULT] : (tensor<64x24xf32>, tensor<24x40xf32>) -> tensor<64x40xf32>
    return %0 : tensor<64x40xf32>
  }
}
