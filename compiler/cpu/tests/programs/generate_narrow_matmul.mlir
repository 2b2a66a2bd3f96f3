// A matmul of three columns is generated code where they would fill at most 3/8 of a register.
module @jit_generate_narrow_matmul attributes {mhlo.num_partitions = 1 : i32, mhlo.num_replicas = 1 : i32} {
  func.func public @main(%arg0: tensor<512x128xf32>, %arg1: tensor<128x3xf32>) -> (tensor<512x3xf32> {jax.result_info = "result"}) {
    %0 = stablehlo.dot_general %arg0, %arg1, contracting_dims = [1] x [0], precision = [DEFAULT, DEFAULT] : (tensor<512x128xf32>, tensor<128x3xf32>) -> tensor<512x3xf32>
    return %0 : tensor<512x3xf32>
  }
}
