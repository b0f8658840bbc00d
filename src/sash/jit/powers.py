"""Powers of float vectors. LLVM's own would call the C library once for each lane."""

from collections.abc import Sequence
from math import factorial, inf, log, nan, sqrt

from sash.jit.convert import round_to_even
from sash.jit.types import F64, I64
from sash.jit.values import Value, maximum, minimum, select


def power(base: Value, exponent: float) -> Value:
    """base ** exponent, with C's rules for signs, zeros and infinities."""
    whole = float(exponent).is_integer()
    if exponent == 0:
        return base.like(1.0)
    if exponent == 0.5:
        return base.intrinsic("sqrt")
    if whole and abs(exponent) <= 16:
        product = _whole_power(base, abs(int(exponent)))
        return product if exponent > 0 else 1.0 / product
    size = abs(base).to(F64)
    precise = base.type.bits == 64
    result = _exp2(_log2(size, terms=11 if precise else 6) * exponent, terms=14 if precise else 9)
    result = select(size.equals(0.0), 0.0 if exponent > 0 else inf, result)
    result = select(size.equals(inf), inf if exponent > 0 else 0.0, result)
    result = select(size.is_nan(), nan, result).to(base.type)
    if not whole:
        return select((base < 0.0) & (base > -inf), nan, result)
    return result.intrinsic("copysign", base) if exponent % 2 else result


def _whole_power(base: Value, exponent: int) -> Value:
    if exponent == 1:
        return base
    half = _whole_power(base, exponent // 2)
    return half * half * base if exponent % 2 else half * half


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """By Horner's rule. The coefficients run from the constant term up."""
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total.intrinsic("fmuladd", x, coefficient)
    return total


def _log2(x: Value, terms: int) -> Value:
    """With x = m * 2**e and m within a factor sqrt(2) of 1, log(m) = 2 atanh((m - 1) / (m + 1))."""
    tiny = x < 2.0**-1000
    bits = select(tiny, x * 2.0**100, x).bits_as(I64)
    mantissa = (bits & (2**52 - 1) | 1023 << 52).bits_as(F64)
    high = mantissa > sqrt(2)
    mantissa = select(high, mantissa * 0.5, mantissa)
    biased = (bits >> 52 | 1075 << 52).bits_as(F64) - 2.0**52  # the exponent, set into the mantissa of 2**52
    exponent = biased - select(tiny, x.like(1123.0), 1023.0) + select(high, x.like(1.0), 0.0)
    ratio = (mantissa - 1.0) / (mantissa + 1.0)
    return ratio * polynomial(ratio * ratio, [2 / log(2) / (2 * n + 1) for n in range(terms)]) + exponent


def _exp2(x: Value, terms: int) -> Value:
    x = minimum(maximum(x, -1100.0), 1100.0)
    whole = round_to_even(x)
    result = polynomial(x - whole, [log(2) ** n / factorial(n) for n in range(terms)])
    half = round_to_even(whole * 0.5)  # in two steps, so that each factor is a normal number
    for part in (half, whole - half):
        result = result * ((part + (2.0**52 + 1023)).bits_as(I64) << 52).bits_as(F64)
    return result
