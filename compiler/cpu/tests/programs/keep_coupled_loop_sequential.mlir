// A loop whose rows read their neighbours is not batch-parallel. Its state is double-buffered.
module @jit_keep_coupled_loop_sequential attributes {mhlo.num_partitions = 1 : i32, mhlo.num_replicas = 1 : i32} {
  func.func public @main(%arg0: tensor<4096xf32>) -> (tensor<4096xf32> {jax.result_info = "result"}) {
    %c = stablehlo.constant dense<0> : tensor<i32>
    %0:2 = stablehlo.while(%iterArg = %c, %iterArg_0 = %arg0) : tensor<i32>, tensor<4096xf32>
    cond {
      %c_1 = stablehlo.constant dense<100> : tensor<i32>
      %1 = stablehlo.compare LT, %iterArg, %c_1, SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>
      stablehlo.return %1 : tensor<i1>
    } do {
      %1 = func.call @_roll_static(%iterArg_0) : (tensor<4096xf32>) -> tensor<4096xf32>
      %2 = stablehlo.sine %1 : tensor<4096xf32>
      %c_1 = stablehlo.constant dense<1> : tensor<i32>
      %3 = stablehlo.add %iterArg, %c_1 : tensor<i32>
      stablehlo.return %3, %2 : tensor<i32>, tensor<4096xf32>
    }
    return %0#1 : tensor<4096xf32>
  }
  func.func private @_roll_static(%arg0: tensor<4096xf32>) -> tensor<4096xf32> {
    %0 = stablehlo.slice %arg0 [4095:4096] : (tensor<4096xf32>) -> tensor<1xf32>
    %1 = stablehlo.slice %arg0 [0:4095] : (tensor<4096xf32>) -> tensor<4095xf32>
    %2 = stablehlo.concatenate %0, %1, dim = 0 : (tensor<1xf32>, tensor<4095xf32>) -> tensor<4096xf32>
    return %2 : tensor<4096xf32>
  }
}
