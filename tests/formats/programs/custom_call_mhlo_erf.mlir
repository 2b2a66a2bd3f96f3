// PyTorch/XLA encodes erf, and so every exact GELU, as this custom call.
// Expected: f32[2] 0.0 0.8427008
func.func @main() -> tensor<2xf32> {
  %x = stablehlo.constant dense<[0.0, 1.0]> : tensor<2xf32>
  %y = stablehlo.custom_call @mhlo.erf(%x) {mhlo.attributes = {}, mhlo.version = 1 : i64} : (tensor<2xf32>) -> tensor<2xf32>
  return %y : tensor<2xf32>
}
