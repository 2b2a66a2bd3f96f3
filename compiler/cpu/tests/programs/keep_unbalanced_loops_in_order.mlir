// A short loop saves too little time as a branch beside a long one, so both run in the order written.
module @jit_keep_unbalanced_loops_in_order attributes {mhlo.num_partitions = 1 : i32, mhlo.num_replicas = 1 : i32} {
  func.func public @main(%arg0: tensor<3xf32>, %arg1: tensor<5xf32>) -> (tensor<f32> {jax.result_info = "result"}) {
    %cst = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %0 = stablehlo.reduce(%arg0 init: %cst) applies stablehlo.add across dimensions = [0] : (tensor<3xf32>, tensor<f32>) -> tensor<f32>
    %1 = stablehlo.broadcast_in_dim %0, dims = [] : (tensor<f32>) -> tensor<3xf32>
    %2 = stablehlo.divide %arg0, %1 : tensor<3xf32>
    %c = stablehlo.constant dense<0> : tensor<i32>
    %3:2 = stablehlo.while(%iterArg = %c, %iterArg_4 = %2) : tensor<i32>, tensor<3xf32>
    cond {
      %c_5 = stablehlo.constant dense<100000> : tensor<i32>
      %11 = stablehlo.compare LT, %iterArg, %c_5, SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>
      stablehlo.return %11 : tensor<i1>
    } do {
      %11 = stablehlo.reverse %iterArg_4, dims = [0] : tensor<3xf32>
      %12 = stablehlo.sine %11 : tensor<3xf32>
      %cst_5 = stablehlo.constant dense<0.00999999977> : tensor<f32>
      %13 = stablehlo.broadcast_in_dim %cst_5, dims = [] : (tensor<f32>) -> tensor<3xf32>
      %14 = stablehlo.multiply %13, %12 : tensor<3xf32>
      %15 = stablehlo.add %iterArg_4, %14 : tensor<3xf32>
      %c_6 = stablehlo.constant dense<1> : tensor<i32>
      %16 = stablehlo.add %iterArg, %c_6 : tensor<i32>
      stablehlo.return %16, %15 : tensor<i32>, tensor<3xf32>
    }
    %cst_0 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %4 = stablehlo.reduce(%3#1 init: %cst_0) applies stablehlo.add across dimensions = [0] : (tensor<3xf32>, tensor<f32>) -> tensor<f32>
    %cst_1 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %5 = stablehlo.reduce(%arg1 init: %cst_1) applies stablehlo.add across dimensions = [0] : (tensor<5xf32>, tensor<f32>) -> tensor<f32>
    %6 = stablehlo.broadcast_in_dim %5, dims = [] : (tensor<f32>) -> tensor<5xf32>
    %7 = stablehlo.divide %arg1, %6 : tensor<5xf32>
    %c_2 = stablehlo.constant dense<0> : tensor<i32>
    %8:2 = stablehlo.while(%iterArg = %c_2, %iterArg_4 = %7) : tensor<i32>, tensor<5xf32>
    cond {
      %c_5 = stablehlo.constant dense<2000> : tensor<i32>
      %11 = stablehlo.compare LT, %iterArg, %c_5, SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>
      stablehlo.return %11 : tensor<i1>
    } do {
      %11 = stablehlo.reverse %iterArg_4, dims = [0] : tensor<5xf32>
      %12 = stablehlo.sine %11 : tensor<5xf32>
      %cst_5 = stablehlo.constant dense<0.00999999977> : tensor<f32>
      %13 = stablehlo.broadcast_in_dim %cst_5, dims = [] : (tensor<f32>) -> tensor<5xf32>
      %14 = stablehlo.multiply %13, %12 : tensor<5xf32>
      %15 = stablehlo.add %iterArg_4, %14 : tensor<5xf32>
      %c_6 = stablehlo.constant dense<1> : tensor<i32>
      %16 = stablehlo.add %iterArg, %c_6 : tensor<i32>
      stablehlo.return %16, %15 : tensor<i32>, tensor<5xf32>
    }
    %cst_3 = stablehlo.constant dense<0.000000e+00> : tensor<f32>
    %9 = stablehlo.reduce(%8#1 init: %cst_3) applies stablehlo.add across dimensions = [0] : (tensor<5xf32>, tensor<f32>) -> tensor<f32>
    %10 = stablehlo.add %4, %9 : tensor<f32>
    return %10 : tensor<f32>
  }
}
