// The transpose of a matmul's operand is not copied.
module @jit_pass_transpose_as_strides attributes {mhlo.num_partitions = 1 : i32, mhlo.num_replicas = 1 : i32} {
  func.func public @main(%arg0: tensor<96x128xf32>, %arg1: tensor<96x64xf32>) -> (tensor<128x64xf32> {jax.result_info = "result"}) {
    %0 = stablehlo.transpose %arg0, dims = [1, 0] : (tensor<96x128xf32>) -> tensor<128x96xf32>
    %1 = stablehlo.dot_general %0, %arg1, contracting_dims = [1] x [0], precision = [DEFAULT, DEFAULT] : (tensor<128x96xf32>, tensor<96x64xf32>) -> tensor<128x64xf32>
    return %1 : tensor<128x64xf32>
  }
}
