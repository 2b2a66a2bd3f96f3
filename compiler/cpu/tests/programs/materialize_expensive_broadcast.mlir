// A transcendental that is broadcast is stored, and not computed for each row.
module @jit_materialize_expensive_broadcast attributes {mhlo.num_partitions = 1 : i32, mhlo.num_replicas = 1 : i32} {
  func.func public @main(%arg0: tensor<100xf32>, %arg1: tensor<100x100xf32>) -> (tensor<100x100xf32> {jax.result_info = "result"}) {
    %0 = stablehlo.exponential %arg0 : tensor<100xf32>
    %1 = stablehlo.broadcast_in_dim %0, dims = [1] : (tensor<100xf32>) -> tensor<1x100xf32>
    %2 = stablehlo.broadcast_in_dim %1, dims = [0, 1] : (tensor<1x100xf32>) -> tensor<100x100xf32>
    %3 = stablehlo.multiply %2, %arg1 : tensor<100x100xf32>
    return %3 : tensor<100x100xf32>
  }
}
