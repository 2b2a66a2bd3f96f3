// A program for a mesh of 2 devices, with no num_partitions.
// Expected: f32[4] -1.0 -1.0 -1.0 -1.0
sdy.mesh @mesh = <["rows"=2]>
func.func @main() -> tensor<4xf32> {
  %x = stablehlo.constant dense<1.0> : tensor<4xf32>
  %y = sdy.manual_computation(%x) in_shardings=[<@mesh, [{"rows"}]>] out_shardings=[<@mesh, [{"rows"}]>] manual_axes={"rows"} (%shard: tensor<2xf32>) {
    %negated = stablehlo.negate %shard : tensor<2xf32>
    sdy.return %negated : tensor<2xf32>
  } : (tensor<4xf32>) -> tensor<4xf32>
  return %y : tensor<4xf32>
}
