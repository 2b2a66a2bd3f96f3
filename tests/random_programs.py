"""Random JAX programs whose results every correct backend gives exactly.

A program is drawn while it is traced, so the same seed must draw the same one each time. Floats hold integers
that are kept small enough for sums and products to be exact in any order, so no comparison, index or branch can go
another way by rounding. Only the results of `ROUNDED_STEPS`, which nothing else uses, need a tolerance.
There are so few distinct values that ties are common. NaN exists only inside the step that draws it.
"""

import math
import random
from collections import Counter
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

COMMON = [jnp.float32] * 8 + [jnp.int32] * 2 + [jnp.float64, jnp.bool_]
RARE = [jnp.bfloat16, jnp.float16, jnp.complex64, jnp.complex128, jnp.int8, jnp.int16, jnp.int64]
RARE += [jnp.uint8, jnp.uint16, jnp.uint32, jnp.uint64]
STORAGE_ONLY = [jnp.int4, jnp.uint4, jnp.int2, jnp.float8_e4m3fn, jnp.float8_e5m2, jnp.float4_e2m1fn]
# Sizes straddle the thresholds for unrolling, vectorisation, chunking, tiling, threading and library kernels.
SHORT = [1, 1, 2, 2, 3, 3, 4, 5, 7, 8, 9, 10]
MEDIUM = [15, 16, 17, 31, 32, 33, 47, 49, 63, 64, 65]
LONG = [127, 128, 129, 130, 255, 257, 300, 513]
HUGE = [2047, 2049, 4096, 4097, 12289, 16384, 16385, 33001]
SHAPES = [[], [SHORT], [SHORT] * 2, [SHORT] * 3, [SHORT] * 4, [MEDIUM], [MEDIUM, SHORT], [MEDIUM] * 2]
SHAPES += [[MEDIUM, MEDIUM, SHORT], [LONG, SHORT], [LONG, MEDIUM], [LONG] * 2, [LONG, MEDIUM, SHORT]]
SHAPES += [[HUGE], [HUGE, SHORT], [HUGE, MEDIUM], [LONG, LONG, SHORT], [MEDIUM, MEDIUM, SHORT, SHORT]]
MAX_ELEMENTS = 1 << 17
MAX_DEPTH = 3
# The key of an input of 0 that only the reference run on XLA has. It hides trip counts, because XLA skips the callbacks
# in a condition if it knows the count.
OPAQUE_ZERO = -1

# Each step takes a program and one of its values, and gives new values, or None if it does not apply.
STEPS: list[Callable] = []
ROUNDED_STEPS: list[Callable] = []
# The callbacks that have run, each as the identifier of its call site and its argument.
EFFECTS: list[tuple[int, int]] = []


def take_effects() -> Counter:
    """Counts the callbacks that have run since the last call."""
    jax.effects_barrier()
    counts = Counter(EFFECTS)
    EFFECTS.clear()
    return counts


def register_step(weight=1, *, registry=STEPS):
    def register(function):
        registry.extend([function] * weight)
        return function

    return register


def is_inexact(x) -> bool:
    return jnp.issubdtype(x.dtype, jnp.inexact)


def is_real_number(x) -> bool:
    return x.dtype != bool and not jnp.iscomplexobj(x)


class ProgramGenerator(random.Random):
    """The values of one function or one body, and the random generator that extends it."""

    def __init__(self, seed, inputs, dtypes, values=(), depth=0, allows_effects=True):
        super().__init__(seed)
        self.inputs, self.dtypes, self.values, self.depth = inputs, dtypes, list(values), depth
        self.known_small, self.allows_effects = {}, allows_effects

    @property
    def is_differentiated(self):
        return self.dtypes is COMMON

    def create_body(self, dtypes=None, allows_effects=True):
        """A function from arguments to a nested program, which is the same however often JAX traces it."""
        seed, outer = self.random(), list(self.values)
        allows_effects &= self.allows_effects

        def enter(*arguments):
            nested = ProgramGenerator(
                seed, self.inputs, dtypes or self.dtypes, [*outer, *arguments], self.depth + 1, allows_effects
            )
            if nested.draw_bool(0.15):
                nested.add_callback(nested.pick_recent())
            return nested.extend(nested.randint(1, 5))

        return enter

    def extend(self, steps):
        while steps:
            new_values = self.choice(STEPS)(self, self.pick_recent())
            if new_values is not None:
                self.values += [x for x in jax.tree.leaves(new_values) if x.size <= MAX_ELEMENTS]
                steps -= 1
        return self

    def add_callback(self, x):
        """Adds a callback that records a checksum of `x`."""
        site = self.getrandbits(32)
        if self.allows_effects:
            # A callback on a worker thread does not see `jax.enable_x64`, and would truncate an int64.
            checksum = self.convert(x, jnp.int32).sum(dtype=jnp.int32)
            jax.debug.callback(lambda checksum: EFFECTS.append((site, int(checksum))), checksum)

    def draw_bool(self, probability):
        return self.random() < probability

    def pick_recent(self):
        return self.values[-1 - int(self.expovariate(0.7)) % len(self.values)]

    def draw_axis(self, x):
        return self.randrange(x.ndim)

    def draw_axes(self, x):
        return tuple(axis for axis in range(x.ndim) if self.draw_bool(0.5))

    def draw_shape(self):
        kinds = self.choice(SHAPES)
        shape = [self.choice(kind) for kind in self.sample(kinds, len(kinds))]
        if shape and self.draw_bool(0.02):
            shape[self.randrange(len(shape))] = 0
        return tuple(shape) if math.prod(shape) <= MAX_ELEMENTS else self.draw_shape()

    def add_input(self, shape, dtype, low=-8, high=8):
        """A new argument of the whole program, or with probability 1/8 a constant."""
        key = self.getrandbits(48)
        if key not in self.inputs:
            draws = np.random.default_rng(key).integers(low, high + 1, (2, *shape))
            data = draws[0] + 1j * draws[1] if jnp.issubdtype(dtype, jnp.complexfloating) else draws[0]
            array = np.asarray(data > 0 if dtype == jnp.bool_ else data).astype(dtype)
            if key % 8 == 0:
                return self.mark_small(jnp.asarray(array))
            self.inputs[key] = array
        return self.mark_small(jnp.asarray(self.inputs[key]))

    def mark_small(self, x):
        self.known_small[id(x)] = x
        return x

    def wrap_small(self, x):
        """Wraps floats into [-8, 8]."""
        if not is_inexact(x) or id(x) in self.known_small:
            return x
        return self.mark_small(x - 16 * jnp.round(x / 16))

    def convert(self, x, dtype):
        if x.dtype == dtype:
            return x
        x = self.wrap_small(x.real if jnp.iscomplexobj(x) else x)
        if dtype == jnp.bool_:
            return x > 0
        if is_inexact(x) and not jnp.issubdtype(dtype, jnp.inexact):
            return x.astype(jnp.int32).astype(dtype)
        if jnp.issubdtype(x.dtype, jnp.integer) and jnp.issubdtype(dtype, jnp.inexact):
            x = x & 7
        return self.mark_small(x.astype(dtype))

    def make_value(self, shape, dtype):
        """A value of this type, from what the program has if it can."""
        shape = tuple(shape)
        same = [x for x in self.values if x.shape == shape]
        if same and self.draw_bool(0.7):
            return self.convert(same[-1] if self.draw_bool(0.5) else self.choice(same), dtype)
        x = self.pick_recent()
        if shape and self.draw_bool(0.3):
            source_shape = [extent if self.draw_bool(0.5) else 1 for extent in shape]
            return jnp.broadcast_to(self.make_value(source_shape, dtype), shape)
        if shape and self.draw_bool(0.1):
            return self.convert(lax.broadcasted_iota(jnp.int32, shape, self.randrange(len(shape))), dtype)
        if x.size >= math.prod(shape) and self.draw_bool(0.5):
            return self.convert(x.ravel()[: math.prod(shape)].reshape(shape), dtype)
        return self.add_input(shape, dtype)

    def make_like(self, x):
        return self.make_value(x.shape, x.dtype)

    def draw_indices(self, shape, extent):
        """Indices along an axis, some of them out of range."""
        dtype = self.choice([jnp.int32, jnp.int32, jnp.int64, jnp.uint32])
        if self.draw_bool(0.4):
            return (self.make_value(shape, jnp.int32) % (extent + 3) - 1).astype(dtype)
        return self.add_input(shape, dtype, -2, extent + 1)

    def make_next_carry(self, x):
        """The next value of a carry."""
        if self.draw_bool(0.3) and x.ndim:
            return update_slice(self, x)
        return (
            self.make_like(x)
            if self.draw_bool(0.5) or x.dtype == bool
            else self.wrap_small(x) + self.wrap_small(self.make_like(x))
        )


@register_step()
def add_fresh_input(p, _):
    return p.add_input(p.draw_shape(), p.choice(p.dtypes))


@register_step(5)
def arithmetic(p, x):
    if x.dtype == bool:
        return p.choice([lax.bitwise_and, lax.bitwise_or, lax.bitwise_xor])(x, p.make_like(x))
    y = jnp.full_like(x, p.choice([0, 1, 2, 3])) if p.draw_bool(0.25) else p.wrap_small(p.make_like(x))
    operations = [lax.add, lax.sub, lax.mul, lambda a, b: a * b + a, lambda a, b: -a - b]
    if jnp.issubdtype(x.dtype, jnp.integer):
        operations += [lax.bitwise_and, lax.bitwise_xor, lax.shift_left, lax.shift_right_logical]
        operations += [lax.shift_right_arithmetic, lambda a, b: lax.clz(a) + ~b]
        # The result of a division by zero is unspecified.
        divisions = [lax.div, lax.rem, jnp.floor_divide, jnp.mod]
        operations += [lambda a, b, divide=divide: divide(a, jnp.where(b == 0, 5, b)) for divide in divisions]
    return p.choice(operations)(*p.sample([p.wrap_small(x), y], 2))


@register_step(2)
def choose(p, x):
    y = p.make_like(x)
    if jnp.iscomplexobj(x) or p.draw_bool(0.3):
        return jnp.where(p.make_value(x.shape, jnp.bool_), x, y)
    return p.choice([lax.max, lax.min, lax.lt, lax.eq, lambda a, b: jnp.where(a >= b, b, p.make_like(x))])(x, y)


@register_step()
def convert(p, x):
    if not p.is_differentiated and is_real_number(x) and p.draw_bool(0.2):
        stored = (p.convert(x, jnp.int32) & 1).astype(p.choice(STORAGE_ONLY))
        return jnp.flip(stored.T).astype(x.dtype)
    return p.convert(x, p.choice(p.dtypes))


@register_step(2)
def transpose(p, x):
    return x.transpose(p.sample(range(x.ndim), x.ndim)) if p.draw_bool(0.75) else jnp.flip(x, p.draw_axes(x))


@register_step(2)
def reshape(p, x):
    if x.ndim > 1 and p.draw_bool(0.6):
        axis = p.randrange(x.ndim - 1)
        return lax.collapse(x, axis, axis + 2) if p.draw_bool(0.7) else x.reshape(p.sample(x.shape, x.ndim))
    if not 0 < x.ndim < 5:
        return None
    axis = p.draw_axis(x)
    factor = p.choice([n for n in range(1, 66) if x.shape[axis] % n == 0])
    return x.reshape(*x.shape[:axis], *p.sample([factor, x.shape[axis] // factor], 2), *x.shape[axis + 1 :])


@register_step()
def broadcast(p, x):
    axis = p.randint(0, x.ndim)
    return jnp.repeat(jnp.expand_dims(x, axis), p.choice(SHORT + MEDIUM), axis) if x.ndim < 5 else None


@register_step(2)
def take_slice(p, x):
    def draw_slice(n):
        return slice(p.randint(0, n // 3), n - p.randint(0, n // 3), p.choice([1, 1, 1, 2, 3]))

    return x[tuple(draw_slice(n) if p.draw_bool(0.6) else slice(None) for n in x.shape)]


@register_step(2)
def pad(p, x):
    def edges(n):
        return p.randint(-(n > 2), 3), p.randint(-(n > 2), 3), p.choice([0, 0, 0, 1, 2])

    return lax.pad(x, p.make_value((), x.dtype), [edges(n) if p.draw_bool(0.5) else (0, 0, 0) for n in x.shape])


@register_step(2)
def concatenate(p, x):
    if not x.ndim:
        return jnp.stack([x, p.make_like(x), p.make_like(x)])
    axis = p.draw_axis(x)
    if p.draw_bool(0.3):
        return jnp.where(p.make_value(x.shape, jnp.bool_), jnp.roll(x, p.randint(-3, 3), axis), x)
    shapes = [(*x.shape[:axis], p.choice([*SHORT, x.shape[axis]]), *x.shape[axis + 1 :]) for _ in range(3)]
    operands = [x] + [p.make_value(shape, x.dtype) for shape in shapes[: p.randint(1, 3)]]
    return jnp.concatenate(p.sample(operands, len(operands)), axis)


def draw_window(p, x):
    sizes = [p.choice([n, min(n, 1), p.randint(min(n, 1), n)]) for n in x.shape]
    starts = [
        p.draw_indices((), n).astype(jnp.int32) if p.draw_bool(0.6) else jnp.int32(p.randint(0, n)) for n in x.shape
    ]
    return starts, sizes


@register_step()
def dynamic_slice(p, x):
    return lax.dynamic_slice(x, *draw_window(p, x))


@register_step(3)
def update_slice(p, x):
    starts, sizes = draw_window(p, x)
    # An update that reads the array which it overwrites is where working in place goes wrong.
    source = p.choice([starts, draw_window(p, x)[0]])
    own_slice = jnp.flip(lax.dynamic_slice(x, source, sizes), p.draw_axes(x) if p.draw_bool(0.3) else ())
    return lax.dynamic_update_slice(x, own_slice if p.draw_bool(0.5) else p.make_value(sizes, x.dtype), starts)


def draw_advanced_index(p, x):
    """An index that mixes slices and arrays, or None if it would select too much."""
    batch = p.choice([(), (p.choice(SHORT),), (p.choice(MEDIUM + LONG),), (p.choice(SHORT), p.choice(SHORT))])
    picked = {p.draw_axis(x), *p.draw_axes(x)}
    size = math.prod(batch) * math.prod(n for axis, n in enumerate(x.shape) if axis not in picked)
    index = tuple(p.draw_indices(batch, n) if axis in picked else slice(n // 4, None) for axis, n in enumerate(x.shape))
    return index if size <= MAX_ELEMENTS else None


@register_step(2)
def gather(p, x):
    if not x.ndim or not x.size:
        return None
    if p.draw_bool(0.3):
        axis = p.draw_axis(x)
        return jnp.take_along_axis(x, p.draw_indices(x.shape, x.shape[axis]), axis, mode="clip")
    index = draw_advanced_index(p, x)
    return index and x.at[index].get(**p.choice([{"mode": "clip"}, {"mode": "fill", "fill_value": 1}]))


@register_step(3)
def scatter(p, x):
    if not x.ndim or not x.size or not (index := draw_advanced_index(p, x)):
        return None
    mode = p.choice(["drop", "clip"])
    if p.draw_bool(0.3) or not is_real_number(x):
        # Which of several updates of one element wins is unspecified, so they are all the same.
        return x.at[index].set(p.make_value((), x.dtype), mode=mode)
    updates = (
        x[index]
        if p.draw_bool(0.2) and not is_inexact(x)
        else p.make_value(jax.eval_shape(lambda: x[index]).shape, x.dtype)
    )
    if p.draw_bool(0.4):
        return getattr(x.at[index], p.choice(["min", "max"]))(updates, mode=mode)
    return widen_for_sum(p, x).at[index].add(widen_for_sum(p, updates), mode=mode)


def widen_for_sum(p, x):
    """Wraps `x` into [-8, 8] and converts it to a type that holds its sum exactly."""
    x = p.wrap_small(x)
    return x.astype(jnp.float32) if x.dtype == bool or (is_inexact(x) and x.dtype.itemsize < 4) else x


@register_step(5)
def reduce(p, x):
    axes, keepdims = p.draw_axes(x) if p.draw_bool(0.6) else tuple(range(x.ndim))[-1:], p.draw_bool(0.5)
    if not x.size or jnp.iscomplexobj(x) or p.draw_bool(0.5):
        total = widen_for_sum(p, x).sum(axes, keepdims=keepdims, promote_integers=False)
        return [total, widen_for_sum(p, x) - p.wrap_small(total)] if keepdims else total
    if x.ndim and p.draw_bool(0.3):
        return p.choice([jnp.argmax, jnp.argmin])(x, p.draw_axis(x), keepdims=keepdims)
    return [f(x, axes, keepdims=keepdims) for f in p.sample([jnp.max, jnp.min, jnp.any, jnp.all], p.randint(1, 2))]


@register_step(2)
def reduce_with_nan(p, x):
    if not x.ndim or not x.size or not jnp.issubdtype(x.dtype, jnp.floating) or p.is_differentiated:
        return None
    axis = p.draw_axis(x)
    is_nan = p.add_input(x.shape, jnp.int32, 0, p.choice([2, x.shape[axis] // 2])) == 0
    y = jnp.where(is_nan, np.nan, p.wrap_small(x))
    functions = [jnp.argmax, jnp.argmin, jnp.max, jnp.min, jnp.nanargmax, jnp.argsort, jnp.sort, lax.cummax, lax.cummin]
    functions += [lambda y, axis: jnp.maximum(y, jnp.flip(y, axis)), lambda y, axis: y.astype(jnp.float32).sum(axis)]
    results = [function(y, axis) for function in p.sample(functions, 2)]
    return [jnp.where(jnp.isnan(result), 9, result) for result in results]


def keep_first_nonzero(left, right):
    return [jnp.where(left[0] != 0, left[0], right[0])]


def compose_affine_maps(left, right):
    return [left[0] * right[0], left[1] * right[0] + right[1]]


@register_step(2)
def combine_in_order(p, x):
    """Reduces with a combiner that is associative and not commutative."""
    if not x.ndim or not x.size:
        return None
    axis, x = p.draw_axis(x), p.convert(x, jnp.int32)
    combiner, operands, identities = p.choice(
        [
            (keep_first_nonzero, [jnp.where(x > 5, x, 0)], [np.int32(0)]),
            (lambda left, right: keep_first_nonzero(right, left), [jnp.where(x > 5, x, 0)], [np.int32(0)]),
            (compose_affine_maps, [x | 1, p.make_like(x)], [np.int32(1), np.int32(0)]),
        ]
    )
    if p.draw_bool(0.6) or p.is_differentiated:
        return lax.reduce(operands, identities, combiner, (axis,))
    extent = x.shape[axis]
    size = extent if extent <= 130 and p.draw_bool(0.5) else p.randint(1, min(extent, 40))
    sizes, padding = [1] * x.ndim, [(0, 0)] * x.ndim
    sizes[axis], padding[axis] = size, p.choice([(0, 0), (size - 1, 0), (0, size - 1)])
    if OPAQUE_ZERO in p.inputs:
        # XLA exchanges the combiner's operands in a long cumulative window, so its padding is made explicit.
        edges = [(low, high, 0) for low, high in padding]
        operands = lax.optimization_barrier([lax.pad(*pair, edges) for pair in zip(operands, identities, strict=True)])
        padding = "VALID"
    return lax.reduce_window(operands, identities, combiner, sizes, [1] * x.ndim, padding)


@register_step(2)
def pass_barrier(p, x):
    if jnp.issubdtype(x.dtype, jnp.floating) and p.draw_bool(0.3):
        return lax.reduce_precision(x, jnp.finfo(x.dtype).nexp, jnp.finfo(x.dtype).nmant)
    operands = [x, p.pick_recent(), p.make_like(x)][: p.randint(1, 3)]
    return lax.optimization_barrier(operands)[: p.randint(1, 3)]


@register_step()
def run_callback(p, x):
    p.add_callback(x)
    return []


@register_step()
def cumulative(p, x):
    if not x.ndim or x.dtype == bool or (p.is_differentiated and x.size > 1000):
        return None
    return p.choice([lax.cumsum, lax.cummax] if is_real_number(x) else [lax.cumsum])(
        widen_for_sum(p, x), p.draw_axis(x), reverse=p.draw_bool(0.3)
    )


@register_step()
def pool(p, x):
    # XLA aborts on the gradient of a window over a scalar.
    if not x.ndim or not x.size or not jnp.issubdtype(x.dtype, jnp.floating):
        return None
    sizes = [p.randint(1, min(n, 3)) if p.draw_bool(0.6) else 1 for n in x.shape]
    strides, padding = [p.randint(1, size + 1) for size in sizes], p.choice(["SAME", "VALID"])
    initial, operation = p.choice([(0.0, lax.add), (-np.inf, lax.max)])
    return lax.reduce_window(
        widen_for_sum(p, x) if operation is lax.add else p.wrap_small(x), initial, operation, sizes, strides, padding
    )


@register_step()
def sort(p, x):
    if not x.ndim or not x.size or not is_real_number(x):
        return None
    if p.draw_bool(0.3):
        # This orders the two zeros, and the sign of a sum of zeros is unspecified.
        return lax.top_k(jnp.where(x == 0, 1, x), p.randint(1, min(x.shape[-1], 20)))
    return lax.sort((x, p.make_value(x.shape, jnp.int32), p.make_like(x)), p.draw_axis(x), num_keys=p.randint(1, 2))


def get_accumulator_dtype(x):
    return jnp.float32 if is_inexact(x) and x.dtype.itemsize < 4 else jnp.int32 if x.dtype == jnp.int8 else x.dtype


@register_step(4)
def dot(p, x):
    if x.dtype == bool or x.ndim > 4:
        return None
    order = p.sample(range(x.ndim), x.ndim) if p.draw_bool(0.5) else list(reversed(range(x.ndim)))
    contracting = order[: p.choice([0, 1, 1, 1, 1, 2])]
    batch = [axis for axis in order[len(contracting) :] if p.draw_bool(0.25)]
    shape = [x.shape[axis] for axis in contracting + batch] + [p.choice(SHORT + MEDIUM + LONG[:3])] * p.draw_bool(0.8)
    if math.prod(shape) > 2 * MAX_ELEMENTS:
        return None
    permutation = p.sample(range(len(shape)), len(shape))
    y = p.make_value([shape[permutation.index(position)] for position in range(len(shape))], x.dtype)
    axes = [(contracting, permutation[: len(contracting)]), (batch, permutation[len(contracting) :][: len(batch)])]
    direction = p.choice([1, -1])
    operands, axes = [p.wrap_small(x), p.wrap_small(y)][::direction], [pair[::direction] for pair in axes]
    return lax.dot_general(*operands, axes, preferred_element_type=get_accumulator_dtype(x))


@register_step(2)
def convolve(p, x):
    if not 3 <= x.ndim <= 5 or not x.size or not (is_inexact(x) or x.dtype == jnp.int32):
        return None
    lhs, rhs, out = (tuple(p.sample(range(x.ndim), x.ndim)) for _ in range(3))
    features, spatial = x.shape[lhs[1]], [x.shape[axis] for axis in lhs[2:]]
    groups = p.choice([1, p.choice([n for n in range(1, features + 1) if features % n == 0])])
    sizes = [groups * p.choice([1, 2] if groups > 8 else [1, 3, 16, 17]), features // groups]
    sizes += [p.randint(1, min(n, 3)) for n in spatial]
    kernel = p.make_value([sizes[rhs.index(axis)] for axis in range(x.ndim)], x.dtype)
    strides, base, dilation = ([p.choice([1, 1, 1, 2]) for _ in spatial] for _ in range(3))
    padding = [(p.randint(0, 2), p.randint(0, 2)) for _ in spatial]
    dimension_numbers = lax.ConvDimensionNumbers(lhs, rhs, out)
    return lax.conv_general_dilated(
        p.wrap_small(x),
        p.wrap_small(kernel),
        strides,
        padding,
        base,
        dilation,
        dimension_numbers,
        groups,
        preferred_element_type=get_accumulator_dtype(x),
    )


def limit_nesting(function):
    return lambda p, x: function(p, x) if p.depth < MAX_DEPTH and p.draw_bool(0.6**p.depth) else None


def advance_carries(body, carries, *others):
    nested = body(*others, *carries)
    return nested, [nested.make_next_carry(x) for x in carries]


@register_step(2)
@limit_nesting
def loop(p, x):
    body, carries = p.create_body(), [x, p.make_like(x), p.pick_recent()][: p.randint(1, 3)]
    trip_count = (
        p.choice([0, 1, 2, 3, 9, 11]) if p.draw_bool(0.6) or p.is_differentiated else p.add_input((), jnp.int32, 0, 4)
    )
    swap = len(carries) > 1 and p.draw_bool(0.3)

    def run_iteration(counter, carries):
        next_carries = advance_carries(body, carries, jnp.int32(counter))[1]
        return [carries[1], next_carries[0], *next_carries[2:]] if swap else next_carries

    if p.is_differentiated or p.draw_bool(0.6):
        return lax.fori_loop(0, trip_count, run_iteration, carries)
    condition_body = p.create_body()

    def evaluate_condition(state):
        nested = condition_body(*state[1], state[0])
        nested.add_callback(nested.pick_recent())
        return state[0] < trip_count + p.inputs.get(OPAQUE_ZERO, 0)

    return lax.while_loop(evaluate_condition, lambda s: (s[0] + 1, run_iteration(*s)), (jnp.int32(0), carries))[1]


@register_step()
def iterate_rows(p, x):
    """A loop with enough independent rows to be partitioned among threads."""
    if p.depth:
        return None
    rows = p.make_value((p.choice([128, 300, 512]), p.choice(MEDIUM)), jnp.float32)
    weights = p.add_input(rows.shape[1:] * 2, jnp.float32)
    functions = [lambda y: y @ weights, lambda y: y - y.max(1, keepdims=True), lambda y: y * y[:, ::-1]]
    first, second = p.sample([*functions, lax.optimization_barrier], 2)
    return lax.fori_loop(0, p.choice([33, 40]), lambda i, y: second(p.wrap_small(first(p.wrap_small(y)) + i)), rows)


@register_step()
@limit_nesting
def checkpoint(p, x):
    body = p.create_body()
    return jax.checkpoint(lambda x: body(x).values[-1])(x)


@register_step(3)
@limit_nesting
def scan(p, x):
    if not x.ndim or x.shape[0] > 130:
        return None
    body, carries = p.create_body(), [p.make_value(x.shape[1:], x.dtype), p.pick_recent()][: p.randint(1, 2)]
    if x.shape[0] * carries[-1].size > MAX_ELEMENTS or (p.depth and x.shape[0] > 10):
        return None

    def run_iteration(carries, row):
        nested, next_carries = advance_carries(body, carries, row)
        return next_carries, [nested.make_like(row), nested.choice([carries, next_carries])[0]]

    return lax.scan(run_iteration, carries, x, reverse=p.draw_bool(0.3), unroll=p.choice([1, 1, 1, 2]))


@register_step(2)
@limit_nesting
def branch(p, x):
    carries = [x, p.pick_recent()]
    bodies = [p.create_body() for _ in range(p.randint(1, 2))]
    branches = [lambda carries, body=body: advance_carries(body, carries)[1] for body in bodies]
    branches.insert(p.randint(0, 1), lambda carries: carries)
    return lax.switch(p.draw_indices((), len(branches)).astype(jnp.int32), branches, carries)


@register_step(2)
@limit_nesting
def vmap(p, x):
    if not x.ndim or not 0 < x.shape[axis := p.draw_axis(x)] <= 17:
        return None
    # A callback would be unrolled over the batch.
    body = p.create_body(allows_effects=False)
    return jax.vmap(lambda row: body(row).values[-1], axis, p.choice([0, -1]))(x)


@register_step(3, registry=ROUNDED_STEPS)
def gradient(p, x):
    body = p.create_body(COMMON)

    def loss(x):
        nested = body(x)
        return sum(jnp.sin(nested.wrap_small(nested.convert(y, x.dtype))).sum() for y in nested.values[-2:])

    return jax.grad(loss)(x)


@register_step(registry=ROUNDED_STEPS)
def normalise(p, x):
    axes = p.draw_axes(x) if p.draw_bool(0.3) else tuple(range(x.ndim))[-1:]
    return p.choice([jax.nn.softmax, jax.nn.log_softmax, jax.nn.logsumexp])(x, axes) if x.size else x


@register_step(registry=ROUNDED_STEPS)
def differentiate_attention(p, x):
    if x.ndim < 2 or not x.size or x.size // x.shape[-1] * x.shape[-2] > 8 * MAX_ELEMENTS:
        return x
    keys, values = p.wrap_small(p.make_like(x)), p.wrap_small(p.make_like(x))
    return jax.grad(lambda x: jnp.tanh(jax.nn.softmax(x @ keys.mT / x.shape[-1]) @ values / 8).sum())(x)


@register_step(registry=ROUNDED_STEPS)
def differentiate_recurrence(p, x):
    if x.ndim < 2 or x.shape[-1] > 130 or x.shape[0] > 300:
        return x

    def loss(weights, rows):
        def run_iteration(state, row):
            return jnp.tanh(state @ weights / (16 * x.shape[-1]) + row / 8), state

        return (lax.scan(run_iteration, jnp.zeros_like(rows, shape=x.shape[1:]), rows)[1] ** 2).sum()

    return jax.grad(loss, (0, 1))(p.add_input(x.shape[-1:] * 2, x.dtype), x)


def generate_program(seed, inputs):
    """The exact and the rounded results of a program. It adds to `inputs` the arguments that are not there yet."""
    p = ProgramGenerator(seed, inputs, COMMON + RARE)
    p.values.append(add_fresh_input(p, None))
    p.extend(p.randint(2, 12))
    rounded = []
    if p.draw_bool(0.5):
        x = p.wrap_small(p.convert(p.pick_recent(), p.choice([jnp.float32, jnp.float32, jnp.float64])))
        rounded = jax.tree.leaves(p.choice(ROUNDED_STEPS)(p, x))
    return [p.values[-1], *(x for x in p.values[:-1] if p.draw_bool(0.25))], rounded
