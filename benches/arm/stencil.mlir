// The sum of four neighbours, in f64.
func.func @main(%x: tensor<514x514xf64>) -> tensor<512x512xf64> {
  %north = stablehlo.slice %x [0:512, 1:513] : (tensor<514x514xf64>) -> tensor<512x512xf64>
  %south = stablehlo.slice %x [2:514, 1:513] : (tensor<514x514xf64>) -> tensor<512x512xf64>
  %west = stablehlo.slice %x [1:513, 0:512] : (tensor<514x514xf64>) -> tensor<512x512xf64>
  %east = stablehlo.slice %x [1:513, 2:514] : (tensor<514x514xf64>) -> tensor<512x512xf64>
  %0 = stablehlo.add %north, %south : tensor<512x512xf64>
  %1 = stablehlo.add %west, %east : tensor<512x512xf64>
  %2 = stablehlo.add %0, %1 : tensor<512x512xf64>
  return %2 : tensor<512x512xf64>
}
