// Two matmuls and the activation between them are one tiled fusion.
module @jit_tile_mlp attributes {mhlo.num_partitions = 1 : i32, mhlo.num_replicas = 1 : i32} {
  func.func public @main(%arg0: tensor<2048x128xf32>, %arg1: tensor<128x256xf32>, %arg2: tensor<256x64xf32>) -> (tensor<2048x64xf32> {jax.result_info = "result"}) {
    %0 = stablehlo.dot_general %arg0, %arg1, contracting_dims = [1] x [0], precision = [DEFAULT, DEFAULT] : (tensor<2048x128xf32>, tensor<128x256xf32>) -> tensor<2048x256xf32>
    %1 = call @relu(%0) : (tensor<2048x256xf32>) -> tensor<2048x256xf32>
    %2 = stablehlo.dot_general %1, %arg2, contracting_dims = [1] x [0], precision = [DEFAULT, DEFAULT] : (tensor<2048x256xf32>, tensor<256x64xf32>) -> tensor<2048x64xf32>
    return %2 : tensor<2048x64xf32>
  }
  func.func private @relu(%arg0: tensor<2048x256xf32>) -> tensor<2048x256xf32> {
    %cst = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %0 = stablehlo.broadcast_in_dim %cst, dims = [] : (tensor<f32>) -> tensor<2048x256xf32>
    %1 = stablehlo.maximum %arg0, %0 : tensor<2048x256xf32>
    return %1 : tensor<2048x256xf32>
  }
}
