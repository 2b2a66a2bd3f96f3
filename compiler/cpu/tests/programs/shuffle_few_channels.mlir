// A transpose of three channels is fused with its consumer.
module @jit_shuffle_few_channels attributes {mhlo.num_partitions = 1 : i32, mhlo.num_replicas = 1 : i32} {
  func.func public @main(%arg0: tensor<3x4096xf32>) -> (tensor<4096x3xf32> {jax.result_info = "result"}) {
    %0 = stablehlo.transpose %arg0, dims = [1, 0] : (tensor<3x4096xf32>) -> tensor<4096x3xf32>
    %cst = stablehlo.constant dense<1.000000e+00> : tensor<f32>
    %1 = stablehlo.broadcast_in_dim %cst, dims = [] : (tensor<f32>) -> tensor<4096x3xf32>
    %2 = stablehlo.add %0, %1 : tensor<4096x3xf32>
    return %2 : tensor<4096x3xf32>
  }
}
