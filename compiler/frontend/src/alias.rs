//! Input-output aliasing: which result reuses the buffer of each donated parameter.

use std::collections::VecDeque;

use ferro_ir::{DType, Func, Type};
use rustc_hash::FxHashMap;

use crate::{Error, IoAttributes};

/// Returns sorted `(parameter, result)` index pairs. A donated parameter gets the result that it declares; otherwise
/// an unaliased result in the same memory kind that has its type or, failing that, its size in bytes.
pub fn assign_aliases(
    main: &Func,
    params: &[IoAttributes],
    results: &[IoAttributes],
) -> Result<Vec<(usize, usize)>, Error> {
    let param_type = |param: usize| main.ty(main.params()[param]);
    let result_type = |result: usize| main.ty(main.results()[result]);
    let mut donor_of = vec![None; results.len()];
    let mut donors = Vec::new();
    for (param, attributes) in params.iter().enumerate() {
        if let Some(result) = attributes.aliased_result {
            // Shards may differ in size where the global arrays do not, so a mismatch of shards is no error.
            if donor_of.get(result) == Some(&None) && param_type(param).bytes() == result_type(result).bytes() {
                donor_of[result] = Some(param);
            } else if attributes.tiling.is_none() {
                return Err(Error::invalid(format_args!(
                    "parameter {param} cannot give its memory to result {result}"
                )));
            }
        } else if attributes.donated && param_type(param).dtype != DType::Token {
            donors.push(param);
        }
    }

    let to_byte_array = |ty: &Type| Type::new(DType::U8, &[ty.bytes()]);
    for key in [Type::clone, to_byte_array] {
        if donors.is_empty() {
            break;
        }
        let mut unaliased: FxHashMap<_, VecDeque<usize>> = FxHashMap::default();
        for result in (0..results.len()).filter(|&result| donor_of[result].is_none()) {
            unaliased
                .entry((key(result_type(result)), get_memory_kind(&results[result])))
                .or_default()
                .push_back(result);
        }
        donors.retain(|&param| {
            let candidates = unaliased.get_mut(&(key(param_type(param)), get_memory_kind(&params[param])));
            candidates.and_then(VecDeque::pop_front).map(|result| donor_of[result] = Some(param)).is_none()
        });
    }
    let mut pairs: Vec<_> = (0..).zip(donor_of).filter_map(|(result, param)| Some((param?, result))).collect();
    pairs.sort_unstable();
    Ok(pairs)
}

fn get_memory_kind(attributes: &IoAttributes) -> &str {
    attributes.memory_kind.as_deref().unwrap_or("device")
}
