// The only public function is not `main`, and has a private callee.
// Expected: i32[] 1
func.func @run_forward() -> tensor<i32> {
  %x = call @get_one() : () -> tensor<i32>
  return %x : tensor<i32>
}
func.func private @get_one() -> tensor<i32> {
  %x = stablehlo.constant dense<1> : tensor<i32>
  return %x : tensor<i32>
}
