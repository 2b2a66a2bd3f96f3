// `exp(y)` is computed before the loop.
module @jit_hoist_invariant attributes {mhlo.num_partitions = 1 : i32, mhlo.num_replicas = 1 : i32} {
  func.func public @main(%arg0: tensor<2000xf32>, %arg1: tensor<2000xf32>) -> (tensor<2000xf32> {jax.result_info = "result"}) {
    %0:2 = stablehlo.while(%iterArg = %arg1, %iterArg_0 = %arg0) : tensor<2000xf32>, tensor<2000xf32>
    cond {
      %1 = stablehlo.slice %iterArg_0 [0:1] : (tensor<2000xf32>) -> tensor<1xf32>
      %2 = stablehlo.reshape %1 : (tensor<1xf32>) -> tensor<f32>
      %cst = stablehlo.constant dense<1.000000e+02> : tensor<f32>
      %3 = stablehlo.compare LT, %2, %cst, FLOAT : (tensor<f32>, tensor<f32>) -> tensor<i1>
      stablehlo.return %3 : tensor<i1>
    } do {
      %1 = stablehlo.exponential %iterArg : tensor<2000xf32>
      %2 = stablehlo.add %iterArg_0, %1 : tensor<2000xf32>
      stablehlo.return %iterArg, %2 : tensor<2000xf32>, tensor<2000xf32>
    }
    return %0#1 : tensor<2000xf32>
  }
}
