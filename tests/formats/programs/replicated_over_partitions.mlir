// ZML sets num_partitions on fully replicated programs.
// Expected: f32[] 3.0
module attributes {mhlo.num_partitions = 4 : i32, mhlo.num_replicas = 1 : i32} {
  func.func @main() -> (tensor<f32> {mhlo.sharding = "{replicated}"}) {
    %x = stablehlo.constant dense<3.0> : tensor<f32>
    return %x : tensor<f32>
  }
}
