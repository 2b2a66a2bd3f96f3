// No layout removes the transpose of an array that is also used as it is.
module @jit_keep_transpose_in_cycle attributes {mhlo.num_partitions = 1 : i32, mhlo.num_replicas = 1 : i32} {
  func.func public @main(%arg0: tensor<200x200xf32>) -> (tensor<200x200xf32> {jax.result_info = "result"}) {
    %0 = stablehlo.transpose %arg0, dims = [1, 0] : (tensor<200x200xf32>) -> tensor<200x200xf32>
    %1 = stablehlo.add %arg0, %0 : tensor<200x200xf32>
    return %1 : tensor<200x200xf32>
  }
}
