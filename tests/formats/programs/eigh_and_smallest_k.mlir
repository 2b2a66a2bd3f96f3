// `Eigh` reads only the lower triangle here.
// Expected: f32[2] 1.0 3.0
// Expected: f32[3] -0.0 0.0 4.0
// Expected: i32[3] 2 0 3
// Expected: i32[1] -2147483648
func.func @main() -> (tensor<2xf32>, tensor<3xf32>, tensor<3xi32>, tensor<1xi32>) {
  %a = stablehlo.constant dense<[[3.0, 50.0], [0.0, 1.0]]> : tensor<2x2xf32>
  %e:2 = stablehlo.custom_call @Eigh(%a) {backend_config = "1,1,100,1e-6"} : (tensor<2x2xf32>) -> (tensor<2x2xf32>, tensor<2xf32>)
  %x = stablehlo.constant dense<[0.0, 9.0, -0.0, 4.0]> : tensor<4xf32>
  %y:2 = stablehlo.custom_call @mhlo.topk(%x) {mhlo.attributes = {k = 3 : i64, largest = false}} : (tensor<4xf32>) -> (tensor<3xf32>, tensor<3xi32>)
  %i = stablehlo.constant dense<[5, -2147483648]> : tensor<2xi32>
  %j:2 = stablehlo.custom_call @mhlo.topk(%i) {mhlo.attributes = {k = 1 : i64, largest = false}} : (tensor<2xi32>) -> (tensor<1xi32>, tensor<1xi32>)
  return %e#1, %y#0, %y#1, %j#0 : tensor<2xf32>, tensor<3xf32>, tensor<3xi32>, tensor<1xi32>
}
