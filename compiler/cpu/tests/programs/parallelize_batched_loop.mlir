// Each block of independent rows runs the whole loop, stacked outputs included.
module @jit_parallelize_batched_loop attributes {mhlo.num_partitions = 1 : i32, mhlo.num_replicas = 1 : i32} {
  func.func public @main(%arg0: tensor<4096xf32>) -> (tensor<4096xf32> {jax.result_info = "result[0]"}, tensor<100x4096xf32> {jax.result_info = "result[1]"}) {
    %cst = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %0 = stablehlo.broadcast_in_dim %cst, dims = [] : (tensor<f32>) -> tensor<100x4096xf32>
    %c = stablehlo.constant dense<0> : tensor<i32>
    %1:3 = stablehlo.while(%iterArg = %c, %iterArg_0 = %arg0, %iterArg_1 = %0) : tensor<i32>, tensor<4096xf32>, tensor<100x4096xf32>
    cond {
      %c_2 = stablehlo.constant dense<100> : tensor<i32>
      %2 = stablehlo.compare LT, %iterArg, %c_2, SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>
      stablehlo.return %2 : tensor<i1>
    } do {
      %2 = stablehlo.sine %iterArg_0 : tensor<4096xf32>
      %cst_2 = stablehlo.constant dense<0.899999976> : tensor<f32>
      %3 = stablehlo.broadcast_in_dim %cst_2, dims = [] : (tensor<f32>) -> tensor<4096xf32>
      %4 = stablehlo.multiply %2, %3 : tensor<4096xf32>
      %5 = func.call @dynamic_update_index_in_dim(%iterArg_1, %iterArg_0, %iterArg) : (tensor<100x4096xf32>, tensor<4096xf32>, tensor<i32>) -> tensor<100x4096xf32>
      %c_3 = stablehlo.constant dense<1> : tensor<i32>
      %6 = stablehlo.add %iterArg, %c_3 : tensor<i32>
      stablehlo.return %6, %4, %5 : tensor<i32>, tensor<4096xf32>, tensor<100x4096xf32>
    }
    return %1#1, %1#2 : tensor<4096xf32>, tensor<100x4096xf32>
  }
  func.func private @dynamic_update_index_in_dim(%arg0: tensor<100x4096xf32>, %arg1: tensor<4096xf32>, %arg2: tensor<i32>) -> tensor<100x4096xf32> {
    %0 = stablehlo.broadcast_in_dim %arg1, dims = [1] : (tensor<4096xf32>) -> tensor<1x4096xf32>
    %c = stablehlo.constant dense<0> : tensor<i32>
    %1 = stablehlo.dynamic_update_slice %arg0, %0, %arg2, %c : (tensor<100x4096xf32>, tensor<1x4096xf32>, tensor<i32>, tensor<i32>) -> tensor<100x4096xf32>
    return %1 : tensor<100x4096xf32>
  }
}
