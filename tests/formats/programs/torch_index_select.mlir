// onnx-mlir lowers Gather to this op.
// Expected: i32[2,1,2] 2 0 5 3
// Expected: i32[2,1] 2 3
func.func @main() -> (tensor<2x1x2xi32>, tensor<2x1xi32>) {
  %x = stablehlo.constant dense<[[0, 1, 2], [3, 4, 5]]> : tensor<2x3xi32>
  %row = stablehlo.constant dense<[[2, 0]]> : tensor<1x2xi32>
  %column = stablehlo.constant dense<[[2], [0]]> : tensor<2x1xi32>
  %y = "stablehlo.torch_index_select"(%x, %row) {batch_dims = 0 : i64, dim = -1 : i64} : (tensor<2x3xi32>, tensor<1x2xi32>) -> tensor<2x1x2xi32>
  %z = "stablehlo.torch_index_select"(%x, %column) {batch_dims = 1 : i64, dim = 1 : i64} : (tensor<2x3xi32>, tensor<2x1xi32>) -> tensor<2x1xi32>
  return %y, %z : tensor<2x1x2xi32>, tensor<2x1xi32>
}
