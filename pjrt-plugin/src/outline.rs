//! One device's graph as StableHLO text, so that users can see the shapes of shards and the collectives.
//!
//! It is for reading, and does not run: every op but the collectives on groups is a custom call with its name.

use ferro_backend::{IoSpec, join_shardings};
use ferro_ir::{Collective, DType, Func, Op, OpKind, ReplicaGroups, Type, Value};

pub(crate) fn format_outline(main: &Func, results: &[IoSpec]) -> String {
    // PyTorch/XLA reads the shardings of the results from this attribute.
    let shardings = results.iter().map(|result| result.sharding.clone()).collect::<Option<_>>();
    let attribute = shardings.filter(|_| !results.is_empty()).map(join_shardings).map(|bytes| {
        let escaped = String::from_iter(bytes.iter().map(|byte| format!("\\{byte:02X}")));
        format!("mhlo.spmd_output_sharding = \"{escaped}\"")
    });
    let mut text = format!("module attributes {{{}}} {{\n", attribute.unwrap_or_default());
    let (mut functions, mut index) = (vec![main], 0);
    while let Some(&func) = functions.get(index) {
        let name = if index == 0 { "@main".into() } else { format!("private @region{index}") };
        let params = join_items(func.params(), |&param| format!("{param}: {}", format_tensor_type(func.ty(param))));
        text += &format!("func.func {name}({params}) -> ({}) {{\n", format_types(func, func.results()));
        for op in func.ops() {
            // XLA reads a custom call with one function at most, so each region has a call of its own, before its op.
            if matches!(op.kind, OpKind::While { .. } | OpKind::Case { .. }) {
                for region in op.kind.regions() {
                    let attributes =
                        format!("called_computations = [@region{}], has_side_effect = true", functions.len());
                    text += &format!("stablehlo.custom_call @region() {{{attributes}}} : () -> ()\n");
                    functions.push(region);
                }
            }
            text += &format_collective(func, op).unwrap_or_else(|| format_custom_call(func, op));
        }
        let results = join_items(func.results(), Value::to_string);
        text += &format!("\"func.return\"({results}) : ({}) -> ()\n}}\n", format_types(func, func.results()));
        index += 1;
    }
    text + "}\n"
}

fn format_custom_call(func: &Func, op: &Op) -> String {
    let [operands, results] = [&op.operands, &op.results].map(|values| join_items(values, Value::to_string));
    format!(
        "{results}{}stablehlo.custom_call @{}({operands}) {{has_side_effect = {}}} : ({}) -> ({})\n",
        if op.results.is_empty() { "" } else { " = " },
        op.kind.name(),
        op.kind.has_effects(),
        format_types(func, &op.operands),
        format_types(func, &op.results),
    )
}

/// StableHLO's collectives keep the rank, so a shard gets a leading axis of size 1 to match the stacked operand or result.
fn format_collective(func: &Func, op: &Op) -> Option<String> {
    let OpKind::Collective(collective) = &op.kind else { return None };
    let (operand, result) = (op.operands[0], op.results[0]);
    let (from, to) = (func.ty(operand), func.ty(result));
    let add_leading_axis = |shard: &Type| Type::new(shard.dtype, &[&[1], &shard.shape[..]].concat());
    let scalar = format_tensor_type(&Type::scalar(from.dtype));
    let sum_region = format!(
        "({{ ^bb0(%a: {scalar}, %b: {scalar}): %c = stablehlo.add %a, %b : {scalar} stablehlo.return %c : {scalar} }})"
    );
    let (groups, region, attributes, input, output) = match &**collective {
        Collective::AllReduce(groups) => {
            (groups, &*sum_region, "use_global_device_ids".into(), from.clone(), to.clone())
        }
        Collective::ReduceScatter(groups) => (
            groups,
            &*sum_region,
            "scatter_dimension = 0, use_global_device_ids".into(),
            from.clone(),
            add_leading_axis(to),
        ),
        Collective::AllGather(groups) => {
            (groups, "", "all_gather_dim = 0, use_global_device_ids".into(), add_leading_axis(from), to.clone())
        }
        Collective::AllToAll(groups) => {
            let attributes = format!("split_dimension = 0, concat_dimension = 0, split_count = {}", groups[0].len());
            (groups, "", attributes, from.clone(), to.clone())
        }
        Collective::CollectivePermute(_) => return None,
    };
    let ([from, to, input, output], index) = ([from, to, &input, &output].map(format_tensor_type), result.index());
    Some(format!(
        "%in{index} = stablehlo.reshape {operand} : ({from}) -> {input}
        %out{index} = \"stablehlo.{}\"(%in{index}) {region} {{{attributes}, replica_groups = {},
            channel_handle = #stablehlo.channel_handle<handle = 1, type = 1>}} : ({input}) -> {output}
        {result} = stablehlo.reshape %out{index} : ({output}) -> {to}\n",
        collective.name(),
        format_replica_groups(groups),
    ))
}

fn format_replica_groups(groups: &ReplicaGroups) -> String {
    let group_size = groups.iter().map(Vec::len).max().unwrap_or(0);
    let row =
        |group: &Vec<usize>| join_items(0..group_size, |rank| group.get(rank).map_or("-1".into(), usize::to_string));
    format!(
        "dense<[{}]> : tensor<{}x{group_size}xi64>",
        join_items(groups, |group| format!("[{}]", row(group))),
        groups.len()
    )
}

fn format_types(func: &Func, values: &[Value]) -> String {
    join_items(values, |&value| format_tensor_type(func.ty(value)))
}

fn format_tensor_type(ty: &Type) -> String {
    let extents: String = ty.shape.iter().map(|extent| format!("{extent}x")).collect();
    if ty.dtype == DType::Token { "!stablehlo.token".into() } else { format!("tensor<{extents}{}>", ty.dtype) }
}

fn join_items<T>(items: impl IntoIterator<Item = T>, format_item: impl FnMut(T) -> String) -> String {
    items.into_iter().map(format_item).collect::<Vec<_>>().join(", ")
}
