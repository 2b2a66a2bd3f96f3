// The targets that XLA expands itself, which JAX emits for platforms other than CPU and GPU.
// Expected: f32[2,1] -0.6 -0.8
func.func @main() -> tensor<2x1xf32> {
  %a = stablehlo.constant dense<[[3.0], [4.0]]> : tensor<2x1xf32>
  %f:2 = stablehlo.custom_call @Qr(%a) : (tensor<2x1xf32>) -> (tensor<2x1xf32>, tensor<1xf32>)
  %q = stablehlo.custom_call @ProductOfElementaryHouseholderReflectors(%f#0, %f#1) : (tensor<2x1xf32>, tensor<1xf32>) -> tensor<2x1xf32>
  return %q : tensor<2x1xf32>
}
