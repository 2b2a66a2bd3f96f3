// A long scan along a leading axis is scans of chunks.
module @jit_block_long_scan attributes {mhlo.num_partitions = 1 : i32, mhlo.num_replicas = 1 : i32} {
  func.func public @main(%arg0: tensor<10000x4xf32>) -> (tensor<10000x4xf32> {jax.result_info = "result"}) {
    %0 = call @cumsum(%arg0) : (tensor<10000x4xf32>) -> tensor<10000x4xf32>
    return %0 : tensor<10000x4xf32>
  }
  func.func private @cumsum(%arg0: tensor<10000x4xf32>) -> tensor<10000x4xf32> {
    %0 = call @cumsum_0(%arg0) : (tensor<10000x4xf32>) -> tensor<10000x4xf32>
    return %0 : tensor<10000x4xf32>
  }
  func.func private @cumsum_0(%arg0: tensor<10000x4xf32>) -> tensor<10000x4xf32> {
    %cst = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %0 = stablehlo.broadcast_in_dim %cst, dims = [] : (tensor<f32>) -> tensor<f32>
    %1 = "stablehlo.reduce_window"(%arg0, %0) <{base_dilations = array<i64: 1, 1>, padding = dense<[[9999, 0], [0, 0]]> : tensor<2x2xi64>, window_dilations = array<i64: 1, 1>, window_dimensions = array<i64: 10000, 1>, window_strides = array<i64: 1, 1>}> ({
    ^bb0(%arg1: tensor<f32>, %arg2: tensor<f32>):
      %2 = stablehlo.add %arg1, %arg2 : tensor<f32>
      stablehlo.return %2 : tensor<f32>
    }) : (tensor<10000x4xf32>, tensor<f32>) -> tensor<10000x4xf32>
    return %1 : tensor<10000x4xf32>
  }
}
