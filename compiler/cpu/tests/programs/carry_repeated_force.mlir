// A leapfrog step evaluates its force once, because the previous step has the other.
module @jit_carry_repeated_force attributes {mhlo.num_partitions = 1 : i32, mhlo.num_replicas = 1 : i32} {
  func.func public @main(%arg0: tensor<12xf32>, %arg1: tensor<12xf32>, %arg2: tensor<500x12xf32>) -> (tensor<12xf32> {jax.result_info = "result[0]"}, tensor<12xf32> {jax.result_info = "result[1]"}) {
    %c = stablehlo.constant dense<0> : tensor<i32>
    %0:4 = stablehlo.while(%iterArg = %arg2, %iterArg_0 = %c, %iterArg_1 = %arg0, %iterArg_2 = %arg1) : tensor<500x12xf32>, tensor<i32>, tensor<12xf32>, tensor<12xf32>
    cond {
      %c_3 = stablehlo.constant dense<100> : tensor<i32>
      %1 = stablehlo.compare LT, %iterArg_0, %c_3, SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>
      stablehlo.return %1 : tensor<i1>
    } do {
      %1 = stablehlo.dot_general %iterArg, %iterArg_1, contracting_dims = [1] x [0], precision = [DEFAULT, DEFAULT] : (tensor<500x12xf32>, tensor<12xf32>) -> tensor<500xf32>
      %2 = stablehlo.tanh %1 : tensor<500xf32>
      %3 = stablehlo.dot_general %2, %iterArg, contracting_dims = [0] x [0], precision = [DEFAULT, DEFAULT] : (tensor<500xf32>, tensor<500x12xf32>) -> tensor<12xf32>
      %cst = stablehlo.constant dense<0.00999999977> : tensor<f32>
      %4 = stablehlo.broadcast_in_dim %cst, dims = [] : (tensor<f32>) -> tensor<12xf32>
      %5 = stablehlo.multiply %4, %3 : tensor<12xf32>
      %6 = stablehlo.subtract %iterArg_2, %5 : tensor<12xf32>
      %cst_3 = stablehlo.constant dense<2.000000e-02> : tensor<f32>
      %7 = stablehlo.broadcast_in_dim %cst_3, dims = [] : (tensor<f32>) -> tensor<12xf32>
      %8 = stablehlo.multiply %7, %6 : tensor<12xf32>
      %9 = stablehlo.add %iterArg_1, %8 : tensor<12xf32>
      %10 = stablehlo.dot_general %iterArg, %9, contracting_dims = [1] x [0], precision = [DEFAULT, DEFAULT] : (tensor<500x12xf32>, tensor<12xf32>) -> tensor<500xf32>
      %11 = stablehlo.tanh %10 : tensor<500xf32>
      %12 = stablehlo.dot_general %11, %iterArg, contracting_dims = [0] x [0], precision = [DEFAULT, DEFAULT] : (tensor<500xf32>, tensor<500x12xf32>) -> tensor<12xf32>
      %cst_4 = stablehlo.constant dense<0.00999999977> : tensor<f32>
      %13 = stablehlo.broadcast_in_dim %cst_4, dims = [] : (tensor<f32>) -> tensor<12xf32>
      %14 = stablehlo.multiply %13, %12 : tensor<12xf32>
      %15 = stablehlo.subtract %6, %14 : tensor<12xf32>
      %c_5 = stablehlo.constant dense<1> : tensor<i32>
      %16 = stablehlo.add %iterArg_0, %c_5 : tensor<i32>
      stablehlo.return %iterArg, %16, %9, %15 : tensor<500x12xf32>, tensor<i32>, tensor<12xf32>, tensor<12xf32>
    }
    return %0#2, %0#3 : tensor<12xf32>, tensor<12xf32>
  }
}
