"""The lowering rules of a GPU platform.

JAX's own rules for GPUs call its vendors' plugins, and it has no decompositions for other platforms, so its rules for
the CPU replace them. Other libraries' rules are kept. The choice is made at lookup, so import order has no effect.
"""

import functools
import sys
from collections.abc import Iterator, Mapping, MutableMapping
from typing import Any

# The CPU's rules for these work around XLA:CPU's limitations, or emit loops that are faster unrolled on a GPU.
_GENERIC_RULES = {"dot_general", "dot_general_ext", "threefry2x32", "random_gamma_grad"}


class RuleTable(MutableMapping[Any, Any]):
    """Maps primitives to JAX's rule entries. JAX uses the generic rule of a primitive that is absent."""

    def __init__(self, registered: Mapping[Any, Any], cpu: Mapping[Any, Any], generic: Mapping[Any, Any]) -> None:
        self._registered, self._cpu, self._generic = dict(registered), cpu, generic

    def __getitem__(self, primitive: Any) -> Any:
        registered, cpu = self._registered.get(primitive), self._cpu.get(primitive)
        if registered and not _is_jax_rule(primitive, registered):
            return registered
        if cpu and _is_jax_rule(primitive, cpu) and primitive.name not in _GENERIC_RULES:
            return cpu
        if primitive not in self._generic and (fallback := registered or cpu):
            return fallback
        raise KeyError(primitive)

    def __setitem__(self, primitive: Any, entry: Any) -> None:
        self._registered[primitive] = entry

    def __delitem__(self, primitive: Any) -> None:
        del self._registered[primitive]

    def __iter__(self) -> Iterator[Any]:
        return (primitive for primitive in {**self._registered, **self._cpu} if primitive in self)

    def __len__(self) -> int:
        return sum(1 for _ in self)


def _is_jax_rule(primitive: Any, entry: Any) -> bool:
    """The rule's module is not enough: libraries build their rules with JAX's ``lower_fun`` and ``ffi_lowering``."""
    rule = getattr(entry, "rule", entry)
    while isinstance(rule, functools.partial):
        rule = rule.func
    module = getattr(rule, "__module__", None) or ""
    return module.startswith("jax.") and module != "jax._src.ffi" and _is_jax_primitive(primitive)


@functools.cache
def _is_jax_primitive(primitive: Any) -> bool:
    modules = (module for name, module in list(sys.modules.items()) if name.startswith("jax.") and module)
    return any(id(primitive) in map(id, list(vars(module).values())) for module in modules)
