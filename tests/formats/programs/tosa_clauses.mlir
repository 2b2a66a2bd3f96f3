// MLIR after version 22 prints TOSA attributes as clauses.
// Expected: f32[1,1] 1.0
// Expected: i8[2] 3 -1
func.func @main() -> (tensor<1x1xf32>, tensor<2xi8>) {
  %x = tosa.const values(dense<[[-3.0, 3.0]]> : tensor<1x2xf32>) : () -> tensor<1x2xf32>
  %y = tosa.clamp %x min_val(0.0 : f32)
      max_val(1.0 : f32) nan_mode<IGNORE> : (tensor<1x2xf32>) -> tensor<1x2xf32>
  %z = tosa.transpose %y perms([1, 0]) {note = "tosa.abs %x axis(0)"} : (tensor<1x2xf32>) -> tensor<2x1xf32>
  %sum = tosa.reduce_sum %z axis(0) : (tensor<2x1xf32>) -> tensor<1x1xf32>
  %narrow = tosa.const values(dense<[6, -2]> : tensor<2xi8>) : () -> tensor<2xi8>
  %wide = tosa.cast %narrow input_unsigned(false) : (tensor<2xi8>) -> tensor<2xi32>
  %half = tosa.const values(dense<1073741824> : tensor<1xi32>) : () -> tensor<1xi32>
  %shift = tosa.const values(dense<31> : tensor<1xi8>) : () -> tensor<1xi8>
  %input_zero = tosa.const values(dense<0> : tensor<1xi32>) : () -> tensor<1xi32>
  %output_zero = tosa.const values(dense<0> : tensor<1xi8>) : () -> tensor<1xi8>
  %scaled = tosa.rescale %wide, %half, %shift, %input_zero, %output_zero scale32(true) rounding_mode<SINGLE_ROUND> per_channel(false) input_unsigned(false) output_unsigned(false) : (tensor<2xi32>, tensor<1xi32>, tensor<1xi8>, tensor<1xi32>, tensor<1xi8>) -> tensor<2xi8>
  return %sum, %scaled : tensor<1x1xf32>, tensor<2xi8>
}
