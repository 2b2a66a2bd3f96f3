// A reduction of three elements is part of its consumer's map.
module @jit_unroll_short_reduction attributes {mhlo.num_partitions = 1 : i32, mhlo.num_replicas = 1 : i32} {
  func.func public @main(%arg0: tensor<1000x3xf32>) -> (tensor<1000xf32> {jax.result_info = "result"}) {
    %0 = stablehlo.multiply %arg0, %arg0 : tensor<1000x3xf32>
    %cst = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %1 = stablehlo.reduce(%0 init: %cst) applies stablehlo.add across dimensions = [1] : (tensor<1000x3xf32>, tensor<f32>) -> tensor<1000xf32>
    %2 = stablehlo.sqrt %1 : tensor<1000xf32>
    return %2 : tensor<1000xf32>
  }
}
