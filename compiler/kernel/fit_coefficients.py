"""Fits the polynomials of the math functions, and prints src/expand/coefficients.rs.

Run `python fit_coefficients.py | rustfmt > src/expand/coefficients.rs` here. It needs mpmath.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

from mpmath import mp  # type: ignore[import-untyped]

Real: TypeAlias = Any
Curve: TypeAlias = Callable[[Real], Real]

mp.prec = 400
NODE_COUNT = 160
LAWSON_ITERATIONS = 16


@dataclass(frozen=True)
class Fit:
    """A polynomial P that minimises the largest `weight * |P - target|` over an interval."""

    name: str
    doc: str
    target: Curve
    weight: Curve
    interval: tuple[float, float]
    # How many coefficients f32 and f64 get; 0 where a type has no use for the polynomial.
    terms: tuple[int, int]
    # Where f32 needs less of the interval.
    single_end: float | None = None


def solve_minimax(fit: Fit, terms: int, precision: int, end: float) -> tuple[list[float], float]:
    """Returns coefficients of `precision` bits, lowest power first, and their weighted error.

    Lawson's reweighting turns least squares into minimax. The coefficients are then rounded one by one, and those
    still free compensate for each rounding.
    """
    start = fit.interval[0]
    nodes = [start + (end - start) * (1 - mp.cospi((i + 0.5) / NODE_COUNT)) / 2 for i in range(NODE_COUNT)]
    targets = [fit.target(x) for x in nodes]
    weights = [abs(fit.weight(x)) for x in nodes]
    powers = [[x**k for x in nodes] for k in range(2 * terms)]

    def compute_errors(coefficients: list[Real]) -> list[Real]:
        values = (mp.fdot(coefficients, row) for row in zip(*powers[:terms], strict=True))
        return [w * abs(value - y) for w, value, y in zip(weights, values, targets, strict=True)]

    def solve_lstsq(lawson_weights: list[Real], fixed: list[Real]) -> list[Real]:
        moments = [mp.fdot(lawson_weights, power) for power in powers]
        weighted = [e * y for e, y in zip(lawson_weights, targets, strict=True)]
        free = range(len(fixed), terms)
        gram = [[moments[i + j] for j in free] for i in free]
        right = [mp.fdot(weighted, powers[i]) - mp.fdot(fixed, moments[i : i + len(fixed)]) for i in free]
        return [*fixed, *mp.lu_solve(gram, right)]

    lawson_weights = [w * w for w in weights]
    for _ in range(LAWSON_ITERATIONS):
        errors = compute_errors(solve_lstsq(lawson_weights, []))
        lawson_weights = [e * error for e, error in zip(lawson_weights, errors, strict=True)]
        largest = max(lawson_weights)
        lawson_weights = [e / largest for e in lawson_weights]
    rounded: list[Real] = []
    for k in range(terms):
        rounded.append(mp.fadd(solve_lstsq(lawson_weights, rounded)[k], 0, prec=precision))
    return [float(c) for c in rounded], float(max(compute_errors(rounded)))


def make_odd_fit(name: str, doc: str, f: Curve, end: float, terms: tuple[int, int]) -> Fit:
    """Fits f(x) = x + x^3 P(x^2) for relative error."""
    return Fit(
        name,
        f"{doc}(x) = x + x³ P(x²)",
        lambda z: (f(mp.sqrt(z)) / mp.sqrt(z) - 1) / z,
        lambda z: z * mp.sqrt(z) / f(mp.sqrt(z)),
        (0, end * end),
        terms,
    )


def make_exp2_fit(name: str, terms: tuple[int, int]) -> Fit:
    return Fit(name, "2^x = 1 + x P(x)", lambda x: (2**x - 1) / x, lambda x: x / 2**x, (-0.5, 0.5), terms)


def atanh_ratio(z: Real) -> Real:
    return 2 * mp.atanh(mp.sqrt(z)) / mp.sqrt(z)


def stirling(z: Real) -> Real:
    x = 1 / mp.sqrt(z)
    return x * (mp.loggamma(x) - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2)


def digamma_asymptotic(z: Real) -> Real:
    x = 1 / mp.sqrt(z)
    return (mp.digamma(x) - mp.log(x) + 0.5 / x) / z


DIGAMMA_ROOT = mp.findroot(mp.digamma, 1.46)


def digamma_near_root(t: Real) -> Real:
    return mp.digamma(t + 1.5) * (t + 1.5) / (t + 1.5 - DIGAMMA_ROOT)


# The square of (m - 1) / (m + 1) for a mantissa m between the roots of 1/2 and 2.
ATANH_INTERVAL = (0, 0.02944)

FITS = [
    Fit(
        "EXP",
        "exp(x) = 1 + x + x² P(x)",
        lambda x: (mp.expm1(x) - x) / x**2,
        lambda x: x**2 / mp.expm1(x),
        (-0.3467, 0.3467),
        (5, 10),
    ),
    make_exp2_fit("EXP2", (6, 11)),
    make_exp2_fit("POW_EXP2", (0, 6)),
    Fit(
        "LOG",
        "log(1 + x) = x + x² P(x)",
        lambda x: (mp.log1p(x) - x) / x**2,
        lambda x: x**2 / mp.log1p(x),
        (-0.2929, 0.4143),
        (8, 0),
    ),
    Fit(
        "ATANH",
        "2 atanh(x) = 2x + x³ P(x²)",
        lambda z: (atanh_ratio(z) - 2) / z,
        lambda z: z / 2,
        ATANH_INTERVAL,
        (0, 7),
    ),
    Fit(
        "POW_ATANH",
        "2 atanh(x) = 2x + 2x³/3 + x⁵ P(x²)",
        lambda z: (atanh_ratio(z) - 2 - 2 * z / 3) / z**2,
        lambda z: z**2 / 2,
        ATANH_INTERVAL,
        (0, 8),
    ),
    Fit(
        "POW_LOG2",
        "2 atanh(x) / log(2) = x P(x²)",
        lambda z: atanh_ratio(z) / mp.ln2,
        lambda _: mp.ln2 / 2,
        ATANH_INTERVAL,
        (0, 5),
    ),
    make_odd_fit("SIN", "sin", mp.sin, 0.797, (3, 6)),
    Fit(
        "COS",
        "cos(x) = 1 + x² P(x²)",
        lambda z: (mp.cos(mp.sqrt(z)) - 1) / z,
        lambda z: z / mp.cos(mp.sqrt(z)),
        (0, 0.797**2),
        (4, 7),
    ),
    make_odd_fit("ATAN", "atan", mp.atan, 1, (8, 20)),
    make_odd_fit("TANH", "tanh", mp.tanh, 0.55, (4, 10)),
    Fit(
        "ERF",
        "erf(x) = x + x P(x²)",
        lambda z: mp.erf(mp.sqrt(z)) / mp.sqrt(z) - 1,
        lambda z: mp.sqrt(z) / mp.erf(mp.sqrt(z)),
        (0, 0.875**2),
        (6, 11),
    ),
    Fit(
        "ERFC",
        "erfc(x + 7/8) = 2^P(x)",
        lambda t: mp.log(mp.erfc(t + 0.875), 2),
        lambda t: mp.erfc(t + 0.875) + 1e-14,
        (0, 5.125),
        (7, 19),
        single_end=3.125,
    ),
    Fit(
        "LGAMMA",
        "lgamma(2 + x) = x P(x)",
        lambda t: mp.loggamma(2 + t) / t,
        lambda t: t / mp.loggamma(2 + t),
        (-0.5, 0.5),
        (0, 19),
    ),
    Fit(
        "STIRLING",
        "lgamma(x) = (x - 1/2) log(x) - x + log(2π)/2 + P(1/x²) / x",
        stirling,
        lambda z: mp.sqrt(z) / 8,
        (0, 1 / 7.5**2),
        (0, 6),
    ),
    Fit(
        "DIGAMMA",
        "x digamma(x) = (x - root) P(x - 3/2)",
        digamma_near_root,
        lambda t: 1 / digamma_near_root(t),
        (-0.5, 0.5),
        (0, 17),
    ),
    Fit(
        "DIGAMMA_ASYMPTOTIC",
        "digamma(x) = log(x) - 1/(2x) + P(1/x²) / x²",
        digamma_asymptotic,
        lambda z: z / 2,
        (0, 1 / 8**2),
        (0, 6),
    ),
]

CONSTANTS = [
    ("LN_2", "log(2)", +mp.ln2, 2),
    ("HALF_PI", "π/2", mp.pi / 2, 3),
    ("TWO_THIRDS", "2/3", mp.mpf(2) / 3, 2),
    ("DIGAMMA_ROOT", "The positive root of digamma, less 1,", DIGAMMA_ROOT - 1, 2),
]


def split_constant(value: Real, count: int, precision: int) -> list[float]:
    """Returns floats of `precision` bits, largest first, whose sum approaches `value`."""
    parts: list[float] = []
    for _ in range(count):
        parts.append(float(mp.fadd(value - mp.fsum(parts), 0, prec=precision)))
    return parts


def print_table(name: str, doc: str, single: list[float], double: list[float]) -> None:
    singles = ", ".join(f"{c:.8e}" for c in single)
    doubles = ", ".join(f"{c:.16e}" for c in double)
    value = f"CoefficientTable {{ single: &[{singles}], double: &[{doubles}] }}"
    print(f"\n/// {doc}\npub const {name}: CoefficientTable = {value};")


def main() -> None:
    print("//! Polynomials, lowest power first, and constants in parts. Written by `fit_coefficients.py`: do not edit.")
    print("#![allow(clippy::approx_constant, clippy::excessive_precision)]\n\nuse super::value::CoefficientTable;")
    for name, doc, value, count in CONSTANTS:
        print_table(name, f"{doc} as a sum.", split_constant(value, count, 24), split_constant(value, count, 53))
    for fit in FITS:
        ends = (fit.single_end or fit.interval[1], fit.interval[1])
        solved = [
            solve_minimax(fit, terms, precision, end) if terms else ([], 0.0)
            for terms, precision, end in zip(fit.terms, (24, 53), ends, strict=True)
        ]
        errors = " and ".join(f"{error:.1e}" for coefficients, error in solved if coefficients)
        print_table(fit.name, f"{fit.doc}, within {errors}.", solved[0][0], solved[1][0])


if __name__ == "__main__":
    main()
