// An expensive producer with two shifted uses is stored.
module @jit_materialize_expensive_producer attributes {mhlo.num_partitions = 1 : i32, mhlo.num_replicas = 1 : i32} {
  func.func public @main(%arg0: tensor<1001xf32>) -> (tensor<1000xf32> {jax.result_info = "result"}) {
    %0 = stablehlo.sine %arg0 : tensor<1001xf32>
    %1 = stablehlo.slice %0 [1:1001] : (tensor<1001xf32>) -> tensor<1000xf32>
    %2 = stablehlo.slice %0 [0:1000] : (tensor<1001xf32>) -> tensor<1000xf32>
    %3 = stablehlo.subtract %1, %2 : tensor<1000xf32>
    return %3 : tensor<1000xf32>
  }
}
