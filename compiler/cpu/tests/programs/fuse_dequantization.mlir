// Dequantised weights stay in registers for one row, and in tiles for several.
module @jit_fuse_dequantization attributes {mhlo.num_partitions = 1 : i32, mhlo.num_replicas = 1 : i32} {
  func.func public @main(%arg0: tensor<1x256xf32>, %arg1: tensor<16x256xf32>, %arg2: tensor<1024x256xi8>, %arg3: tensor<2x1024x1xf32>) -> (tensor<1x1024xf32> {jax.result_info = "result[0]"}, tensor<16x1024xf32> {jax.result_info = "result[1]"}) {
    %0 = stablehlo.slice %arg3 [0:1, 0:1024, 0:1] : (tensor<2x1024x1xf32>) -> tensor<1x1024x1xf32>
    %1 = stablehlo.reshape %0 : (tensor<1x1024x1xf32>) -> tensor<1024x1xf32>
    %2 = stablehlo.convert %arg2 : (tensor<1024x256xi8>) -> tensor<1024x256xf32>
    %3 = stablehlo.broadcast_in_dim %1, dims = [0, 1] : (tensor<1024x1xf32>) -> tensor<1024x256xf32>
    %4 = stablehlo.multiply %2, %3 : tensor<1024x256xf32>
    %5 = stablehlo.transpose %4, dims = [1, 0] : (tensor<1024x256xf32>) -> tensor<256x1024xf32>
    %6 = stablehlo.dot_general %arg0, %5, contracting_dims = [1] x [0], precision = [DEFAULT, DEFAULT] : (tensor<1x256xf32>, tensor<256x1024xf32>) -> tensor<1x1024xf32>
    %7 = stablehlo.slice %arg3 [1:2, 0:1024, 0:1] : (tensor<2x1024x1xf32>) -> tensor<1x1024x1xf32>
    %8 = stablehlo.reshape %7 : (tensor<1x1024x1xf32>) -> tensor<1024x1xf32>
    %9 = stablehlo.convert %arg2 : (tensor<1024x256xi8>) -> tensor<1024x256xf32>
    %10 = stablehlo.broadcast_in_dim %8, dims = [0, 1] : (tensor<1024x1xf32>) -> tensor<1024x256xf32>
    %11 = stablehlo.multiply %9, %10 : tensor<1024x256xf32>
    %12 = stablehlo.transpose %11, dims = [1, 0] : (tensor<1024x256xf32>) -> tensor<256x1024xf32>
    %13 = stablehlo.dot_general %arg1, %12, contracting_dims = [1] x [0], precision = [DEFAULT, DEFAULT] : (tensor<16x256xf32>, tensor<256x1024xf32>) -> tensor<16x1024xf32>
    return %6, %13 : tensor<1x1024xf32>, tensor<16x1024xf32>
  }
}
