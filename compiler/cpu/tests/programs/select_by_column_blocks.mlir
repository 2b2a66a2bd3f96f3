// The top-k of a wide matmul runs on each tile.
module @jit_select_by_column_blocks attributes {mhlo.num_partitions = 1 : i32, mhlo.num_replicas = 1 : i32} {
  func.func public @main(%arg0: tensor<256x64xf32>, %arg1: tensor<65536x64xf32>) -> (tensor<256x4xf32> {jax.result_info = "result[0]"}, tensor<256x4xi32> {jax.result_info = "result[1]"}) {
    %0 = stablehlo.transpose %arg1, dims = [1, 0] : (tensor<65536x64xf32>) -> tensor<64x65536xf32>
    %1 = stablehlo.dot_general %arg0, %0, contracting_dims = [1] x [0], precision = [DEFAULT, DEFAULT] : (tensor<256x64xf32>, tensor<64x65536xf32>) -> tensor<256x65536xf32>
    %values, %indices = chlo.top_k(%1, k = 4) : tensor<256x65536xf32> -> (tensor<256x4xf32>, tensor<256x4xi32>)
    return %values, %indices : tensor<256x4xf32>, tensor<256x4xi32>
  }
}
