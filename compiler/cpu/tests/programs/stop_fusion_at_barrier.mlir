// The operand of a barrier is stored.
module @jit_stop_fusion_at_barrier attributes {mhlo.num_partitions = 1 : i32, mhlo.num_replicas = 1 : i32} {
  func.func public @main(%arg0: tensor<1000xf32>) -> (tensor<1000xf32> {jax.result_info = "result"}) {
    %0 = stablehlo.sine %arg0 : tensor<1000xf32>
    %1 = stablehlo.optimization_barrier %0 : tensor<1000xf32>
    %cst = stablehlo.constant dense<1.000000e+00> : tensor<f32>
    %2 = stablehlo.broadcast_in_dim %cst, dims = [] : (tensor<f32>) -> tensor<1000xf32>
    %3 = stablehlo.add %1, %2 : tensor<1000xf32>
    return %3 : tensor<1000xf32>
  }
}
