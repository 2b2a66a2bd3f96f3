// go-xla gives the number of replicas in the compile options alone.
// Expected: ui32[3] 2 0 1
func.func @main() -> tensor<ui32> {
  %id = stablehlo.replica_id : tensor<ui32>
  %y = "stablehlo.collective_permute"(%id) {source_target_pairs = dense<[[0, 1], [1, 2], [2, 0]]> : tensor<3x2xi64>} : (tensor<ui32>) -> tensor<ui32>
  return %y : tensor<ui32>
}
