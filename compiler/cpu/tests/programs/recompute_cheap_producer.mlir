// A cheap producer with two shifted uses is computed in both.
module @jit_recompute_cheap_producer attributes {mhlo.num_partitions = 1 : i32, mhlo.num_replicas = 1 : i32} {
  func.func public @main(%arg0: tensor<1001xf32>) -> (tensor<1000xf32> {jax.result_info = "result"}) {
    %cst = stablehlo.constant dense<1.000000e+00> : tensor<f32>
    %0 = stablehlo.broadcast_in_dim %cst, dims = [] : (tensor<f32>) -> tensor<1001xf32>
    %1 = stablehlo.add %arg0, %0 : tensor<1001xf32>
    %2 = stablehlo.slice %1 [1:1001] : (tensor<1001xf32>) -> tensor<1000xf32>
    %3 = stablehlo.slice %1 [0:1000] : (tensor<1001xf32>) -> tensor<1000xf32>
    %4 = stablehlo.subtract %2, %3 : tensor<1000xf32>
    return %4 : tensor<1000xf32>
  }
}
