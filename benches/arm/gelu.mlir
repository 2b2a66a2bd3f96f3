// An elementwise kernel with a transcendental function.
func.func @main(%x: tensor<256x1024xf32>) -> tensor<256x1024xf32> {
  %cubic = stablehlo.constant dense<0.0356774> : tensor<256x1024xf32>
  %linear = stablehlo.constant dense<0.7978846> : tensor<256x1024xf32>
  %half = stablehlo.constant dense<0.5> : tensor<256x1024xf32>
  %0 = stablehlo.multiply %x, %x : tensor<256x1024xf32>
  %1 = stablehlo.multiply %0, %cubic : tensor<256x1024xf32>
  %2 = stablehlo.add %1, %linear : tensor<256x1024xf32>
  %3 = stablehlo.multiply %2, %x : tensor<256x1024xf32>
  %4 = stablehlo.tanh %3 : tensor<256x1024xf32>
  %5 = stablehlo.multiply %x, %half : tensor<256x1024xf32>
  %6 = stablehlo.multiply %5, %4 : tensor<256x1024xf32>
  %7 = stablehlo.add %6, %5 : tensor<256x1024xf32>
  return %7 : tensor<256x1024xf32>
}
