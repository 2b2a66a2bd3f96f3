// A matmul whose weights exceed the cache is not tiled.
module @jit_keep_large_weights_untiled attributes {mhlo.num_partitions = 1 : i32, mhlo.num_replicas = 1 : i32} {
  func.func public @main(%arg0: tensor<256x2048xf32>, %arg1: tensor<2048x2048xf32>) -> (tensor<256x2048xf32> {jax.result_info = "result"}) {
    %0 = stablehlo.dot_general %arg0, %arg1, contracting_dims = [1] x [0], precision = [DEFAULT, DEFAULT] : (tensor<256x2048xf32>, tensor<2048x2048xf32>) -> tensor<256x2048xf32>
    %1 = call @relu(%0) : (tensor<256x2048xf32>) -> tensor<256x2048xf32>
    return %1 : tensor<256x2048xf32>
  }
  func.func private @relu(%arg0: tensor<256x2048xf32>) -> tensor<256x2048xf32> {
    %cst = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %0 = stablehlo.broadcast_in_dim %cst, dims = [] : (tensor<f32>) -> tensor<256x2048xf32>
    %1 = stablehlo.maximum %arg0, %0 : tensor<256x2048xf32>
    return %1 : tensor<256x2048xf32>
  }
}
