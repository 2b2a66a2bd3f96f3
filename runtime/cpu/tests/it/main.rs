//! Replicas and partitions from Rust, with each of StableHLO's collectives and ways to group devices.

use pjrt::{Array, Client, ClientOptions, CompileOptions, LaunchOptions, Plugin, Result};

const CHANNEL: &str = "channel_handle = #stablehlo.channel_handle<handle = 1, type = 1>";

/// Runs `body` on two replicas of two partitions. Device `d` has `%x = [d, 10 + d]`, and returns `%y`.
fn run_body(body: &str, length: usize) -> Result<Vec<Vec<i32>>> {
    // SAFETY: the table is a static.
    let plugin = unsafe { Plugin::from_api(ferro_cpu::api())? };
    let client = Client::new(plugin, &ClientOptions::new().set("cpu_device_count", 4_i64))?;
    let result = format!("tensor<{length}xi32>");
    let program = format!("func.func @main(%x: tensor<2xi32>) -> {result} {{ {body} return %y : {result} }}");
    let executable = client.compile_with(program, &CompileOptions::new().replicas(2).partitions(2))?;
    let mut arguments = Vec::new();
    for (device, index) in executable.devices()?.iter().zip(0..) {
        arguments.push(vec![device.upload(&Array::new(&[index, 10 + index], &[2])?)?.into()]);
    }
    executable
        .launch(arguments, LaunchOptions::default())?
        .iter()
        .map(|run_body| run_body.outputs[0].to_vec())
        .collect()
}

/// One collective, with `combiner` if that is not empty.
fn run_collective(name: &str, combiner: &str, attributes: &str, length: usize) -> Result<Vec<Vec<i32>>> {
    let region = format!(
        "({{ ^bb0(%a: tensor<i32>, %b: tensor<i32>):
            %c = stablehlo.{combiner} %a, %b : tensor<i32>
            stablehlo.return %c : tensor<i32> }})"
    );
    let region = if combiner.is_empty() { "" } else { &region };
    run_body(
        &format!("%y = \"stablehlo.{name}\"(%x) {region} {{{attributes}}} : (tensor<2xi32>) -> tensor<{length}xi32>"),
        length,
    )
}

fn format_group_pair(first: usize, second: usize) -> String {
    format!("replica_groups = dense<[[{first}, {second}]]> : tensor<1x2xi64>")
}

#[test]
fn groups_count_replicas_partitions_or_both() -> Result<()> {
    let sums = |attributes: String| run_collective("all_reduce", "add", &attributes, 2).map(|sums| sums.concat());
    assert_eq!(sums(format_group_pair(0, 1))?, [2, 22, 4, 24, 2, 22, 4, 24]);
    assert_eq!(sums(format!("{}, {CHANNEL}", format_group_pair(0, 1)))?, [6, 46].repeat(4));
    let global =
        format!("replica_groups = dense<[[0, 3], [1, 2]]> : tensor<2x2xi64>, {CHANNEL}, use_global_device_ids");
    assert_eq!(sums(global)?, [3, 23].repeat(4));
    let permute = format!("source_target_pairs = dense<[[1, 0]]> : tensor<1x2xi64>, {CHANNEL}");
    assert_eq!(run_collective("collective_permute", "", &permute, 2)?, [[1, 11], [0, 0], [3, 13], [0, 0]]);
    Ok(())
}

#[test]
fn each_collective_follows_the_order_of_its_group() -> Result<()> {
    let group = format_group_pair(1, 0);
    let gathered = run_collective("all_gather", "", &format!("{group}, all_gather_dim = 0"), 4)?;
    assert_eq!(gathered, [[2, 12, 0, 10], [3, 13, 1, 11]].repeat(2));
    let swap = format!("{group}, split_dimension = 0, concat_dimension = 0, split_count = 2");
    assert_eq!(run_collective("all_to_all", "", &swap, 2)?, [[12, 10], [13, 11], [2, 0], [3, 1]]);
    let scatter = format!("{group}, scatter_dimension = 0");
    assert_eq!(run_collective("reduce_scatter", "multiply", &scatter, 1)?, [[120], [143], [0], [3]]);
    assert_eq!(run_collective("collective_broadcast", "", &group, 2)?, [[2, 12], [3, 13]].repeat(2));
    assert_eq!(run_collective("collective_reduce", "minimum", &group, 2)?, [[0, 0], [0, 0], [0, 10], [1, 11]]);
    Ok(())
}

#[test]
fn a_root_may_be_chosen_at_run_time() -> Result<()> {
    let body = format!(
        "%root = stablehlo.constant dense<[1]> : tensor<1xi32>
        %y = \"stablehlo.collective_broadcast\"(%x, %root) {{{}, has_dynamic_root}}
            : (tensor<2xi32>, tensor<1xi32>) -> tensor<2xi32>",
        format_group_pair(0, 1)
    );
    assert_eq!(run_body(&body, 2)?, [[2, 12], [3, 13]].repeat(2));
    Ok(())
}

#[test]
fn devices_know_their_replica_and_partition() -> Result<()> {
    for (op, expected) in [("replica_id", [0, 0, 1, 1]), ("partition_id", [0, 1, 0, 1])] {
        let body = format!(
            "%id = stablehlo.{op} : tensor<ui32>
            %signed = stablehlo.convert %id : (tensor<ui32>) -> tensor<i32>
            %y = stablehlo.reshape %signed : (tensor<i32>) -> tensor<1xi32>"
        );
        assert_eq!(run_body(&body, 1)?.concat(), expected);
    }
    Ok(())
}

#[test]
fn groups_must_name_each_device_once() {
    let incomplete = "replica_groups = dense<0> : tensor<1x1xi64>".to_owned();
    for (group, expected_message) in [
        (format_group_pair(0, 0), "each device once"),
        (format_group_pair(0, 2), "not below 2"),
        (incomplete, "2 of the 4 devices"),
    ] {
        let error = run_collective("all_reduce", "add", &group, 2).unwrap_err().to_string();
        assert!(error.contains(expected_message), "{error}");
    }
}
