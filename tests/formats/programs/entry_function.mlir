// The selected function calls `main`, and shares its name with a custom call's target.
// Options: --entry TopK
// Expected: i32[1] 7
func.func @main() -> tensor<2xi32> {
  %x = stablehlo.constant dense<[1, 7]> : tensor<2xi32>
  return %x : tensor<2xi32>
}
func.func @TopK() -> tensor<1xi32> {
  %x = call @main() : () -> tensor<2xi32>
  %y:2 = stablehlo.custom_call @TopK(%x) : (tensor<2xi32>) -> (tensor<1xi32>, tensor<1xi32>)
  return %y#0 : tensor<1xi32>
}
