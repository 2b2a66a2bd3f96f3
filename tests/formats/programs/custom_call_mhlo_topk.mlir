// The custom-call encoding of top_k.
// Expected: f32[2] 9.0 4.0
// Expected: i32[2] 1 2
func.func @main() -> (tensor<2xf32>, tensor<2xi32>) {
  %x = stablehlo.constant dense<[1.0, 9.0, 4.0]> : tensor<3xf32>
  %y:2 = stablehlo.custom_call @mhlo.topk(%x) {mhlo.attributes = {k = 2 : i64, largest = true}, mhlo.version = 1 : i64} : (tensor<3xf32>) -> (tensor<2xf32>, tensor<2xi32>)
  return %y#0, %y#1 : tensor<2xf32>, tensor<2xi32>
}
