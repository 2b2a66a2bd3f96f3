"""Prints src/import/chlo/series.rs. It needs mpmath; format the output with rustfmt."""

from collections.abc import Callable

from mpmath import mp, mpf

mp.dps = 50
NODES = 80
ERFC_END = 28.0
# Above -log(1 - x^2) for every f64 below 1.
ERF_INV_END = 37.0


def print_series(name: str, doc: str, function: Callable[[mpf], mpf], centre: float, end: float) -> None:
    """Prints the Chebyshev series of a function on [0, end]."""
    slope = 1 + 2 * centre / end
    angles = [mp.pi * (k + mpf(0.5)) / NODES for k in range(NODES)]
    values = [function(centre * (1 + mp.cos(angle)) / (slope - mp.cos(angle))) for angle in angles]
    terms = [2 * mp.fdot(values, [mp.cos(n * angle) for angle in angles]) / NODES for n in range(NODES)]
    terms[0] /= 2

    def count_terms(bits: int) -> int:
        return next(n for n in range(NODES) if mp.fsum(terms[n:], absolute=True) < min(values) / 2 ** (bits + 1))

    listed = ", ".join(repr(float(term)) for term in terms[: count_terms(53)])
    print(f"\n/// {doc}")
    print(f"pub const {name}: ChebyshevSeries = ChebyshevSeries {{")
    print(f"slope: {slope}, centre: {centre}, f32_term_count: {count_terms(24)},")
    print(f"coefficients: &[{listed}] }};")


def erfc(x: mpf) -> mpf:
    return (1 + 2 * x) * mp.exp(x * x) * mp.erfc(x)


def erf_inv(w: mpf) -> mpf:
    x = mp.sqrt(-mp.expm1(-w))
    return mp.erfinv(x) / x / mp.sqrt(1 + w)


def bessel_i1e(x: mpf) -> mpf:
    return mp.besseli(1, x) * mp.exp(-x) * (1 + x) ** 1.5 / x


print("//! Chebyshev series, as `fit_series.py` prints them.\n\nuse super::special::ChebyshevSeries;\n")
print(f"/// Past this, erfc underflows.\npub const ERFC_UNDERFLOW_THRESHOLD: f64 = {ERFC_END};")
print_series("ERFC", "(1 + 2x) exp(x²) erfc(x).", erfc, 3.0, ERFC_END)
print_series("ERF_INV", "erfinv(x) / (x √(1 + w)), as a function of w = -log(1 - x²).", erf_inv, 5.0, ERF_INV_END)
print_series("BESSEL_I1E", "I₁(x) exp(-x) √(1 + x)³ / x.", bessel_i1e, 5.0, float("inf"))
