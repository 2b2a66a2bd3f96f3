//! Matches the arrays of the input files to a program's parameters, by name or by position.

use anyhow::{Result, bail, ensure};
use pjrt::{Array, ValueInfo};

use crate::files::{Archive, Input};

const POSITIONAL_HINT: &str = "pass each array as FILE:NAME, in the order of the parameters";

struct Argument {
    /// The text that selects the array on the command line.
    source: String,
    /// `None` if the array is positional.
    name: Option<String>,
    array: Array,
}

/// Returns the arrays in the order of `parameters`, which is `None` for a program that only another plugin can read.
pub fn bind_arguments(mut inputs: Vec<Input>, parameters: Option<&[ValueInfo]>) -> Result<Vec<Array>> {
    parameters.inspect(|parameters| remove_unused_entries(&mut inputs, parameters));
    let mut arguments = Vec::new();
    for input in inputs {
        match input {
            Input::Array(source, array) => arguments.push(Argument { source, name: None, array }),
            Input::Archive(archive) => arguments.extend(order_entries(archive, parameters.unwrap_or_default())?),
        }
    }
    if let Some(parameters) = parameters {
        let (expected_count, actual_count) = (parameters.len(), arguments.len());
        let declare = |parameter: &ValueInfo| match parameter.has_name {
            true => format!("{}: {parameter}", parameter.name),
            false => parameter.to_string(),
        };
        ensure!(
            expected_count == actual_count,
            "the program takes ({}), which is {expected_count} inputs, not {actual_count}",
            join_abridged(parameters.iter().map(declare))
        );
        arguments = reorder_by_name(arguments, parameters)?;
        for (index, (parameter, Argument { source, array, .. })) in parameters.iter().zip(&arguments).enumerate() {
            ensure!(
                parameter.accepts(array.shape()),
                "input {index} must be {parameter}, but {source} is {}",
                array.shape()
            );
        }
    }
    Ok(arguments.into_iter().map(|argument| argument.array).collect())
}

/// Removes the named entries that match no parameter, if exactly one array for each parameter remains. A checkpoint often
/// holds arrays that a program does not use.
fn remove_unused_entries(inputs: &mut [Input], parameters: &[ValueInfo]) {
    let is_used =
        |(name, _): &(String, Array)| split_number(name).0 == "arr_" || !find_parameters(name, parameters).is_empty();
    let count_used = |input: &Input| match input {
        Input::Array(..) => 1,
        Input::Archive(archive) => archive.entries.iter().filter(|entry| is_used(entry)).count(),
    };
    if parameters.iter().any(|parameter| parameter.has_name)
        && inputs.iter().map(count_used).sum::<usize>() == parameters.len()
    {
        for input in inputs {
            if let Input::Archive(archive) = input {
                archive.entries.retain(is_used);
            }
        }
    }
}

/// The first few items, and the count of the others.
fn join_abridged(mut items: impl Iterator<Item = String>) -> String {
    const MAX_LISTED_ITEMS: usize = 8;
    let listed = items.by_ref().take(MAX_LISTED_ITEMS).collect::<Vec<_>>().join(", ");
    match items.count() {
        0 => listed,
        other_count => format!("{listed} and {other_count} more"),
    }
}

/// Puts each `arr_N` at index `N`, and the named entries at the indices that remain.
fn order_entries(archive: Archive, parameters: &[ValueInfo]) -> Result<Vec<Argument>> {
    let Archive { path, entries, is_ordered } = archive;
    let get_arg_index = |name: &str| Some(split_number(name)).filter(|&(stem, _)| stem == "arr_")?.1;
    let entry_count = entries.len();
    let (mut positional, mut named): (Vec<_>, Vec<_>) =
        entries.into_iter().partition(|(name, _)| get_arg_index(name).is_some());
    positional.sort_by_key(|(name, _)| get_arg_index(name));
    if !is_ordered {
        named.sort_by_key(|(name, _)| split_number(name).1);
    }

    let unmatched: Vec<_> = named.iter().filter(|(name, _)| find_parameters(name, parameters).len() != 1).collect();
    if let Some(reason) = find_order_problem(&unmatched, is_ordered, !positional.is_empty(), &path) {
        let named_parameters = parameters.iter().filter(|parameter| parameter.has_name);
        let names = join_abridged(named_parameters.map(|parameter| format!("`{}`", parameter.name)));
        let context = match names.is_empty() {
            true => "the program has no parameter names, which JAX writes with `as_text(debug_info=True)`".into(),
            false => format!("the program's parameters are {names}"),
        };
        let unmatched_names = join_abridged(unmatched.iter().map(|(name, _)| format!("`{name}`")));
        bail!(
            "{reason}, and {unmatched_names} identify no parameter ({context}); name them after parameters, or {POSITIONAL_HINT}"
        );
    }

    let has_named = !named.is_empty();
    let to_argument = |(name, array): (String, Array), is_named: bool| Argument {
        source: format!("{path}:{name}"),
        name: is_named.then_some(name),
        array,
    };
    let (mut arguments, mut named) = (Vec::new(), named.into_iter().map(|entry| to_argument(entry, true)));
    for entry in positional {
        let arg_index = get_arg_index(&entry.0).unwrap_or_default();
        ensure!(
            !has_named || (arguments.len()..entry_count).contains(&arg_index),
            "`{}` is not a distinct position among the {entry_count} arrays of {path}; {POSITIONAL_HINT}",
            entry.0
        );
        arguments.extend(named.by_ref().take(arg_index.saturating_sub(arguments.len())));
        arguments.push(to_argument(entry, false));
    }
    arguments.extend(named);
    Ok(arguments)
}

/// Returns the reason why the named `entries` cannot be bound in their stored order, if there is one.
fn find_order_problem(
    entries: &[&(String, Array)],
    is_ordered: bool,
    has_positional: bool,
    path: &str,
) -> Option<String> {
    let names: Vec<_> = entries.iter().map(|(name, _)| split_number(name)).collect();
    let is_numbered =
        names.array_windows().all(|[first, second]| first.0 == second.0 && first.1.is_some() && first.1 < second.1);
    let repeats_shape = |index: usize| entries[..index].iter().any(|other| other.1.shape() == entries[index].1.shape());
    if is_numbered {
        None
    } else if !is_ordered {
        Some(format!("the arrays in {path} have no order"))
    } else if names.iter().all(|&(stem, number)| stem == "arg" && number.is_some()) {
        Some(format!("the arrays in {path} were not saved in the order of their numbers"))
    } else {
        (has_positional && (0..entries.len()).any(repeats_shape))
            .then(|| format!("{path} mixes positional and named arrays"))
    }
}

/// Moves each argument whose name identifies a parameter to that parameter's index. The others keep their indices.
fn reorder_by_name(arguments: Vec<Argument>, parameters: &[ValueInfo]) -> Result<Vec<Argument>> {
    let describe_parameter = |index: usize| match &parameters[index] {
        ValueInfo { name, has_name: true, .. } => format!("parameter {index} (`{name}`)"),
        _ => format!("parameter {index}"),
    };
    let mut bound: Vec<Option<(Argument, &str)>> = parameters.iter().map(|_| None).collect();
    for (arg_index, argument) in arguments.into_iter().enumerate() {
        let matches = argument.name.as_ref().map_or_else(Vec::new, |name| find_parameters(name, parameters));
        let (index, reason) = match matches[..] {
            [index] => (index, "by name"),
            [first, second, ..] if !matches.contains(&arg_index) => bail!(
                "{} matches several parameters, such as {} and {}; give it the full name, or {POSITIONAL_HINT}",
                argument.source,
                describe_parameter(first),
                describe_parameter(second)
            ),
            _ => (arg_index, "by position"),
        };
        if let Some((other, other_reason)) = &bound[index] {
            let (parameter, first, second) = (describe_parameter(index), &other.source, &argument.source);
            bail!("{parameter} would get both {first} ({other_reason}) and {second} ({reason}); {POSITIONAL_HINT}");
        }
        bound[index] = Some((argument, reason));
    }
    Ok(bound.into_iter().flatten().map(|(argument, _)| argument).collect())
}

/// The indices of the parameters that have exactly this name, or else of those whose pytree path ends with it.
fn find_parameters(name: &str, parameters: &[ValueInfo]) -> Vec<usize> {
    fn split_path(path: &str) -> impl Iterator<Item = &str> {
        path.rsplit(['.', '/', '[', ']', '\'', '"']).filter(|key| !key.is_empty())
    }
    let find_all = |is_match: &dyn Fn(&str) -> bool| -> Vec<usize> {
        (0..parameters.len()).filter(|&index| parameters[index].has_name && is_match(&parameters[index].name)).collect()
    };
    let (exact, keys) = (find_all(&|other| other == name), Vec::from_iter(split_path(name)));
    // A bare number is not a name: it would match an element of any list.
    if !exact.is_empty() || keys.iter().all(|key| key.parse::<usize>().is_ok()) {
        return exact;
    }
    find_all(&|other| split_path(other).take(keys.len()).eq(keys.iter().copied()))
}

fn split_number(name: &str) -> (&str, Option<usize>) {
    let stem = name.trim_end_matches(|character: char| character.is_ascii_digit());
    (stem, name[stem.len()..].parse().ok())
}
