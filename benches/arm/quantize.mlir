// Conversions between types of different widths.
func.func @main(%x: tensor<256x1024xbf16>, %scale: tensor<256xf32>) -> tensor<256x1024xi8> {
  %0 = stablehlo.convert %x : (tensor<256x1024xbf16>) -> tensor<256x1024xf32>
  %1 = stablehlo.broadcast_in_dim %scale, dims = [0] : (tensor<256xf32>) -> tensor<256x1024xf32>
  %2 = stablehlo.multiply %0, %1 : tensor<256x1024xf32>
  %3 = stablehlo.round_nearest_even %2 : tensor<256x1024xf32>
  %4 = stablehlo.convert %3 : (tensor<256x1024xf32>) -> tensor<256x1024xi8>
  return %4 : tensor<256x1024xi8>
}
