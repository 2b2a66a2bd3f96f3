// Expected: i32[2,2] 7 15 10 22
// Expected: i32[] 5
func.func @main() -> (tensor<2x2xi32>, tensor<i32>) {
  %x = stablehlo.constant dense<[[1, 2], [3, 4]]> : tensor<2x2xi32>
  %y = stablehlo.einsum %x, %x, config = "ab,bc->ca" : (tensor<2x2xi32>, tensor<2x2xi32>) -> tensor<2x2xi32>
  %trace = "stablehlo.unary_einsum"(%x) {einsum_config = "aa->"} : (tensor<2x2xi32>) -> tensor<i32>
  return %y, %trace : tensor<2x2xi32>, tensor<i32>
}
