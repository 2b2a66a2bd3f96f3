// A total of outer products is one matmul after the loop.
module @jit_batch_loop_epilogue attributes {mhlo.num_partitions = 1 : i32, mhlo.num_replicas = 1 : i32} {
  func.func public @main(%arg0: tensor<4x128xf32>, %arg1: tensor<100x4x128xf32>) -> (tensor<128x128xf32> {jax.result_info = "result"}) {
    %cst = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %0 = stablehlo.broadcast_in_dim %cst, dims = [] : (tensor<f32>) -> tensor<128x128xf32>
    %c = stablehlo.constant dense<0> : tensor<i32>
    %1:4 = stablehlo.while(%iterArg = %arg1, %iterArg_0 = %c, %iterArg_1 = %arg0, %iterArg_2 = %0) : tensor<100x4x128xf32>, tensor<i32>, tensor<4x128xf32>, tensor<128x128xf32>
    cond {
      %c_3 = stablehlo.constant dense<100> : tensor<i32>
      %2 = stablehlo.compare LT, %iterArg_0, %c_3, SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>
      stablehlo.return %2 : tensor<i1>
    } do {
      %2 = func.call @dynamic_index_in_dim(%iterArg, %iterArg_0) : (tensor<100x4x128xf32>, tensor<i32>) -> tensor<4x128xf32>
      %3 = stablehlo.add %iterArg_1, %2 : tensor<4x128xf32>
      %4 = stablehlo.tanh %3 : tensor<4x128xf32>
      %5 = stablehlo.transpose %4, dims = [1, 0] : (tensor<4x128xf32>) -> tensor<128x4xf32>
      %6 = stablehlo.dot_general %5, %2, contracting_dims = [1] x [0], precision = [DEFAULT, DEFAULT] : (tensor<128x4xf32>, tensor<4x128xf32>) -> tensor<128x128xf32>
      %7 = stablehlo.add %iterArg_2, %6 : tensor<128x128xf32>
      %c_3 = stablehlo.constant dense<1> : tensor<i32>
      %8 = stablehlo.add %iterArg_0, %c_3 : tensor<i32>
      stablehlo.return %iterArg, %8, %4, %7 : tensor<100x4x128xf32>, tensor<i32>, tensor<4x128xf32>, tensor<128x128xf32>
    }
    return %1#3 : tensor<128x128xf32>
  }
  func.func private @dynamic_index_in_dim(%arg0: tensor<100x4x128xf32>, %arg1: tensor<i32>) -> tensor<4x128xf32> {
    %c = stablehlo.constant dense<0> : tensor<i32>
    %c_0 = stablehlo.constant dense<0> : tensor<i32>
    %0 = stablehlo.dynamic_slice %arg0, %arg1, %c, %c_0, sizes = [1, 4, 128] : (tensor<100x4x128xf32>, tensor<i32>, tensor<i32>, tensor<i32>) -> tensor<1x4x128xf32>
    %1 = stablehlo.reshape %0 : (tensor<1x4x128xf32>) -> tensor<4x128xf32>
    return %1 : tensor<4x128xf32>
  }
}
