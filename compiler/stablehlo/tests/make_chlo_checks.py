"""Prints tests for `ferro check` that compare the ops of chlo with mpmath.

The argument is how many random points each test has. tests/programs/chlo.mlir has 6.
"""

import sys

import mpmath
import numpy as np
from mpmath import mp

mp.prec = 1400
RANDOM = np.random.default_rng(0)
COUNT = int(sys.argv[1])
TYPES = {"f32": np.float32, "f64": np.float64}


def uniform(low, high):
    return RANDOM.uniform(low, high, COUNT)


def sample_log_uniform(signed=True):
    """Numbers of all sizes, half of them near 1."""
    sizes = 10 ** (uniform(-30, 30) * RANDOM.choice([0.03, 1], COUNT))
    return sizes * RANDOM.choice([-1, 1], COUNT) if signed else sizes


def sample_near_unit_bounds():
    return np.tanh(uniform(-8, 8))


def hurwitz(s, q):
    # mpmath's error is absolute, so the precision must cover the smallest result.
    with mp.workprec(300):
        return mpmath.zeta(s, q)


def polygamma(n, x):
    return (-1) ** (n + 1) * mpmath.factorial(n) * hurwitz(n + 1, x)


def erf_inv(x):
    with mp.workprec(200):
        return mpmath.erfinv(x)


# The op, its bound in ulp, the reference, and the operands.
REAL = [
    ("acos", 3, mpmath.acos, [sample_near_unit_bounds()]),
    ("asin", 3, mpmath.asin, [sample_near_unit_bounds()]),
    ("atan", 3, mpmath.atan, [sample_log_uniform()]),
    ("acosh", 3, mpmath.acosh, [1 + sample_log_uniform(signed=False)]),
    ("asinh", 3, mpmath.asinh, [sample_log_uniform()]),
    ("atanh", 3, mpmath.atanh, [sample_near_unit_bounds()]),
    ("cosh", 3, mpmath.cosh, [uniform(-1, 1) ** 5 * 89.4]),
    ("sinh", 3, mpmath.sinh, [uniform(-1, 1) ** 5 * 89.4]),
    ("erfc", 4, mpmath.erfc, [uniform(-1, 3) ** 3]),
    ("erf_inv", 4, erf_inv, [sample_near_unit_bounds()]),
    ("bessel_i1e", 5, lambda x: mpmath.besseli(1, x) * mpmath.exp(-abs(x)), [sample_log_uniform()]),
    ("zeta", 16, hurwitz, [uniform(1.1, 12), uniform(0, 4) ** 3]),
    ("zeta", 16, hurwitz, [2 * np.floor(uniform(1, 4)), uniform(-40, 0)]),
    ("polygamma", 16, polygamma, [np.floor(uniform(1, 8)), uniform(0, 4) ** 3]),
]
COMPLEX = [
    (op, [sample_log_uniform(), sample_log_uniform()]) for op in ("acos", "acosh", "asin", "asinh", "atan", "atanh")
]
COMPLEX += [(op, [uniform(-20, 20), uniform(-20, 20)]) for op in ("cosh", "sinh", "square")]
COMPLEX_BOUND = 6


def dense(*parts):
    """A real array, or the two parts of a complex one."""
    return f'dense<"0x{np.stack(parts, axis=1).tobytes().hex()}">'


def print_test(name, op, bound, element, operands, expected):
    ty = f"tensor<{COUNT}x{element}>"
    print(f"\nfunc.func @{name}() {{")
    for index, operand in enumerate(operands):
        print(f"  %{index} = stablehlo.constant {operand} : {ty}")
    names = ", ".join(f"%{index}" for index in range(len(operands)))
    print(f"  %actual = chlo.{op} {names} : {', '.join([ty] * len(operands))} -> {ty}")
    print(f"  %expected = stablehlo.constant {expected} : {ty}")
    print(f"  check.expect_close %actual, %expected, max_ulp_difference = {bound} : {ty}, {ty}\n  func.return\n}}")


print("// Written by make_chlo_checks.py.")
for element, dtype in TYPES.items():
    for index, (op, bound, reference, operands) in enumerate(REAL):
        arrays = [operand.astype(dtype) for operand in operands]
        exact = [float(mpmath.re(reference(*map(mp.mpf, point)))) for point in np.stack(arrays, axis=1).tolist()]
        print_test(
            f"{op}_{element}_{index}", op, bound, element, list(map(dense, arrays)), dense(np.array(exact, dtype))
        )
    for op, parts in COMPLEX:
        x, y = (part.astype(dtype) for part in parts)
        reference = getattr(mpmath, op, lambda z: z * z)
        values = np.array([complex(reference(mp.mpc(*point))) for point in zip(x.tolist(), y.tolist(), strict=True)])
        expected = dense(values.real.astype(dtype), values.imag.astype(dtype))
        print_test(f"{op}_complex_{element}", op, COMPLEX_BOUND, f"complex<{element}>", [dense(x, y)], expected)
