// The producer of a reduction is not stored.
module @jit_fuse_producer_into_reduction attributes {mhlo.num_partitions = 1 : i32, mhlo.num_replicas = 1 : i32} {
  func.func public @main(%arg0: tensor<64x100xf32>) -> (tensor<64xf32> {jax.result_info = "result"}) {
    %0 = stablehlo.exponential %arg0 : tensor<64x100xf32>
    %cst = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %1 = stablehlo.reduce(%0 init: %cst) applies stablehlo.add across dimensions = [1] : (tensor<64x100xf32>, tensor<f32>) -> tensor<64xf32>
    return %1 : tensor<64xf32>
  }
}
