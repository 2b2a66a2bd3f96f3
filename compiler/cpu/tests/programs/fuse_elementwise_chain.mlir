// A chain of elementwise ops is one kernel, in which the multiply contracts into the add.
module @jit_fuse_elementwise_chain attributes {mhlo.num_partitions = 1 : i32, mhlo.num_replicas = 1 : i32} {
  func.func public @main(%arg0: tensor<1000xf32>, %arg1: tensor<1000xf32>) -> (tensor<1000xf32> {jax.result_info = "result"}) {
    %0 = stablehlo.multiply %arg0, %arg1 : tensor<1000xf32>
    %cst = stablehlo.constant dense<1.000000e+00> : tensor<f32>
    %1 = stablehlo.broadcast_in_dim %cst, dims = [] : (tensor<f32>) -> tensor<1000xf32>
    %2 = stablehlo.add %0, %1 : tensor<1000xf32>
    %3 = stablehlo.tanh %2 : tensor<1000xf32>
    return %3 : tensor<1000xf32>
  }
}
