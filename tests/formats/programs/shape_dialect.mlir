// onnx-mlir computes shapes with the dialects `shape`, `arith` and `tensor`.
// Expected: f32[2,3] 2.0 2.0 2.0 2.0 2.0 2.0
// Expected: f32[1,6] 2.0 2.0 2.0 2.0 2.0 2.0
// Expected: i64[1] -2
func.func @main() -> (tensor<2x3xf32>, tensor<?x?xf32>, tensor<1xi64>) {
  %x = stablehlo.constant dense<2.0> : tensor<3xf32>
  %column = shape.const_shape [2, 1] : tensor<2xindex>
  %row = shape.shape_of %x : tensor<3xf32> -> tensor<1xindex>
  %common = shape.broadcast %column, %row : tensor<2xindex>, tensor<1xindex> -> tensor<2xindex>
  %y = stablehlo.dynamic_broadcast_in_dim %x, %common, dims = [1] : (tensor<3xf32>, tensor<2xindex>) -> tensor<2x3xf32>
  %zero = arith.constant 0 : index
  %one = arith.constant 1 : index
  %two = shape.get_extent %common, %zero : tensor<2xindex>, index -> index
  %three = tensor.dim %y, %one : tensor<2x3xf32>
  %six = arith.muli %two, %three : index
  %is_less = arith.cmpi slt, %one, %six : index
  %least = arith.select %is_less, %one, %six : index
  %shape = shape.from_extents %least, %six : index, index
  %extents = shape.to_extent_tensor %shape : !shape.shape -> tensor<2xindex>
  %z = stablehlo.dynamic_reshape %y, %extents : (tensor<2x3xf32>, tensor<2xindex>) -> tensor<?x?xf32>
  %negative = arith.subi %zero, %three : index
  %floor = arith.floordivsi %negative, %two : index
  %cast = arith.index_cast %floor : index to i64
  %list = tensor.from_elements %cast : tensor<1xi64>
  return %y, %z, %list : tensor<2x3xf32>, tensor<?x?xf32>, tensor<1xi64>
}
