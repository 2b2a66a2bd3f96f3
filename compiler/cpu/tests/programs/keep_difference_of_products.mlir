// `a*b - c*d` has no FMA, and the repeated product is computed once.
module @jit_keep_difference_of_products attributes {mhlo.num_partitions = 1 : i32, mhlo.num_replicas = 1 : i32} {
  func.func public @main(%arg0: tensor<1000xf32>, %arg1: tensor<1000xf32>) -> (tensor<1000xf32> {jax.result_info = "result[0]"}, tensor<1000xf32> {jax.result_info = "result[1]"}) {
    %0 = stablehlo.multiply %arg0, %arg1 : tensor<1000xf32>
    %cst = stablehlo.constant dense<1.000000e+00> : tensor<f32>
    %1 = stablehlo.broadcast_in_dim %cst, dims = [] : (tensor<f32>) -> tensor<1000xf32>
    %2 = stablehlo.add %arg0, %1 : tensor<1000xf32>
    %3 = stablehlo.multiply %2, %arg1 : tensor<1000xf32>
    %4 = stablehlo.subtract %0, %3 : tensor<1000xf32>
    %5 = stablehlo.multiply %arg0, %arg1 : tensor<1000xf32>
    return %4, %5 : tensor<1000xf32>, tensor<1000xf32>
  }
}
