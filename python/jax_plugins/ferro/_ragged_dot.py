"""A lowering of ``ragged_dot`` that does only the work of each group.

JAX's own rule for the CPU multiplies every row by the matrix of every group. This one is a loop over blocks of rows
that each belong to one group, in plain StableHLO, so it is right on XLA too.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

# A block of this many rows amortises packing its group's matrix. Half a block is wasted at the end of each group.
_MAX_BLOCK_ROWS = 96


def lower_ragged_dot(default_rule: Callable[..., Any], lower_fun: Callable[..., Any]) -> Callable[..., Any]:
    """Returns a rule that leaves batches, several free axes and sharded programs to ``default_rule``."""

    def lower(context: Any, *operands: Any, **params: Any) -> Any:
        numbers, (lhs, rhs, group_sizes) = params["ragged_dot_dimension_numbers"], context.avals_in
        (lhs_contracting, rhs_contracting), (lhs_batch, _) = numbers.dot_dimension_numbers
        is_supported = (
            (lhs.ndim, rhs.ndim - len(numbers.rhs_group_dimensions), group_sizes.ndim) == (2, 2, 1)
            and (len(lhs_contracting), len(lhs_batch)) == (1, 0)
            and lhs.dtype == rhs.dtype
            and jnp.issubdtype(lhs.dtype, jnp.floating)
            and all(isinstance(extent, int) and extent > 0 for array in context.avals_in for extent in array.shape)
            and params.get("group_offset") is None
            and getattr(context.module_context.axis_context, "num_devices", None) == 1
        )
        if not is_supported:
            return default_rule(context, *operands, **params)
        result_dtype = context.avals_out[0].dtype
        dot = functools.partial(
            lax.dot, precision=params["precision"], preferred_element_type=jnp.promote_types(result_dtype, jnp.float32)
        )

        def compute(lhs: jax.Array, rhs: jax.Array, group_sizes: jax.Array) -> Any:
            lhs = jnp.moveaxis(lhs, numbers.lhs_ragged_dimensions[0], 0)
            if numbers.rhs_group_dimensions:
                rhs = jnp.moveaxis(rhs, numbers.rhs_group_dimensions[0], 0)
                is_transposed = rhs_contracting[0] == max({0, 1, 2} - {numbers.rhs_group_dimensions[0]})
                return _multiply_rows(lhs, rhs, group_sizes, is_transposed, dot).astype(result_dtype)
            return _contract_rows(lhs, jnp.moveaxis(rhs, rhs_contracting[0], 0), group_sizes, dot).astype(result_dtype)

        return lower_fun(compute, multiple_results=False)(context, *operands)

    return lower


def _visit_blocks(row_count: int, group_sizes: jax.Array, visit: Callable[..., jax.Array], result: jax.Array) -> Any:
    """Calls ``visit(result, group, start, is_member)`` for each block. ``is_member`` is a mask of its rows."""
    block_rows = min(row_count, _MAX_BLOCK_ROWS, 2 * -(-row_count // (2 * len(group_sizes))))
    ends = jnp.cumsum(group_sizes.astype(jnp.int32), dtype=jnp.int32)
    starts, ends = (jnp.clip(bounds, 0, row_count) for bounds in (ends - group_sizes.astype(jnp.int32), ends))

    def visit_group(group: jax.Array, result: jax.Array) -> Any:
        def visit_block(index: jax.Array, result: jax.Array) -> jax.Array:
            first = starts[group] + index * block_rows
            start = jnp.minimum(first, row_count - block_rows)
            rows = start + jnp.arange(block_rows, dtype=jnp.int32)[:, None]
            return visit(result, group, start, (first <= rows) & (rows < ends[group]))

        return lax.fori_loop(jnp.int32(0), -((starts[group] - ends[group]) // block_rows), visit_block, result)

    return lax.fori_loop(jnp.int32(0), jnp.int32(len(group_sizes)), visit_group, result)


def _multiply_rows(lhs: jax.Array, rhs: jax.Array, group_sizes: jax.Array, is_transposed: bool, dot: Any) -> Any:
    """``[m, k]`` by ``[groups, k, n]``, or by ``[groups, n, k]`` if ``is_transposed``."""

    def visit(result: jax.Array, group: jax.Array, start: jax.Array, is_member: jax.Array) -> Any:
        rows, previous = (lax.dynamic_slice_in_dim(array, start, len(is_member)) for array in (lhs, result))
        product = dot(rows, rhs[group].T if is_transposed else rhs[group])
        return lax.dynamic_update_slice_in_dim(result, jnp.where(is_member, product, previous), start, 0)

    shape = len(lhs), rhs.shape[1 if is_transposed else 2]
    return _visit_blocks(len(lhs), group_sizes, visit, jnp.zeros(shape, dot.keywords["preferred_element_type"]))


def _contract_rows(lhs: jax.Array, rhs: jax.Array, group_sizes: jax.Array, dot: Any) -> Any:
    """``[m, k]`` and ``[m, n]`` to ``[groups, k, n]``."""

    def visit(result: jax.Array, group: jax.Array, start: jax.Array, is_member: jax.Array) -> Any:
        left, right = (jnp.where(is_member, lax.dynamic_slice_in_dim(x, start, len(is_member)), 0) for x in (lhs, rhs))
        return lax.dynamic_update_index_in_dim(result, result[group] + dot(left.T, right), group, 0)

    shape = len(group_sizes), lhs.shape[1], rhs.shape[1]
    return _visit_blocks(len(lhs), group_sizes, visit, jnp.zeros(shape, dot.keywords["preferred_element_type"]))
