"""The activations as vector code. docs/architecture.md states their error."""

from math import factorial, log, pi, sqrt

from sash.epilogue import Activation
from sash.jit.powers import polynomial
from sash.jit.target import Target
from sash.jit.types import F32, I32
from sash.jit.values import Value, maximum, minimum, select

# These are minimax fits. The first is (exp(r) - 1 - r) / r**2 for |r| <= ln(2) / 2, and errs by 1.4e-8 of exp(r) - 1.
_EXP_TAIL = (0.5000000062, 0.1666654298, 0.041666282, 0.0083665856, 0.0013946451)
# This is 2**r for |r| <= 1 / 2, and errs by 9e-8 of that.
_POWER_OF_TWO = (1.0, 0.693146978, 0.240222421, 0.0555073375, 0.00967151373, 0.00132647303)
# The eighth root of the normal distribution's tail is smooth enough for a polynomial, so no exponential is needed.
_ROOT_OF_NORMAL_TAIL = (
    0.917004049, -0.0914579108, -0.0319269709, -6.69819536e-04, 1.49386202e-03, 4.9110673e-05, -7.04634003e-05,
    1.12034841e-05, -9.83484824e-07, 5.03946893e-08,
)  # fmt: skip
_TAIL_ENDS = 5.5  # Past this, the tail is under 2e-8.

_LEAST_EXPONENT = -87.0  # Below this, float32 is subnormal.
_LN2_HIGH = 0.693359375  # It has nine bits, so its product with an exponent is exact.
_ROUNDER = 1.5 * 2**23 + 127  # Adding it leaves a rounded number, plus float32's exponent bias, in the low bits.


def vectors_together(activation: Activation | None, target: Target) -> int:
    """An exponential is a chain of sixty cycles, and the CPU looks too little ahead to overlap it with the next.

    So that many vectors are best activated as one long one, whose instructions alternate between them.
    """
    return target.registers // 8 if activation and activation.is_transcendental else 1


def activate(activation: Activation, x: Value, slopes: Value | None = None) -> Value:
    """Apply the activation to each lane. `slopes` is PReLU's operand."""
    if activation.is_transcendental and x.type.scalar != F32:
        raise ValueError(f"{activation.name} is generated for float32 only")
    match activation.name:
        case "relu":
            return _at_least(x, 0.0)
        case "clip":
            return _clamped(x, activation.alpha, activation.beta)
        case "leaky_relu" | "prelu":
            return select(x > 0.0, x, x * (activation.alpha if slopes is None else slopes))
        case "hard_sigmoid":
            return _clamped(x.intrinsic("fmuladd", activation.alpha, activation.beta), 0.0, 1.0)
        case "hard_swish":
            return x * (_clamped(x + 3.0, 0.0, 6.0) * (1 / 6))
        case "elu":
            return select(x > 0.0, x, _expm1(x) * activation.alpha)
        case "sigmoid":
            return 1.0 / _inverse_of_sigmoid(x)
        case "silu":
            return x / _inverse_of_sigmoid(x)
        case "tanh":
            grown = _expm1(_at_most(abs(x), 10.0) * 2.0)
            return (grown / (grown + 2.0)).intrinsic("copysign", x)
        case "gelu_tanh":  # (1 + tanh(u)) / 2 is the sigmoid of 2u.
            factor = 2 * sqrt(2 / pi)
            return x / _inverse_of_sigmoid(x * (x * x).intrinsic("fmuladd", factor * 0.044715, factor))
        case "gelu":
            tail = _normal_tail(abs(x))
            return x * select(x < 0.0, tail, 1.0 - tail)


def exp(x: Value) -> Value:
    """Results under 2e-38 are 0, so that a masked entry of a softmax is. Those over 2.4e38 are infinite."""
    return select(x < _LEAST_EXPONENT, 0.0, _exp(x))


def erf(x: Value) -> Value:
    """Near 0, one less the tails would cancel, so the Taylor series serves there."""
    series = [2 / sqrt(pi) * (-1) ** term / (factorial(term) * (2 * term + 1)) for term in range(6)]
    far = (1.0 - _normal_tail(abs(x) * sqrt(2)) * 2.0).intrinsic("copysign", x)
    return select(abs(x) >= 0.5, far, x * polynomial(x * x, series))


def _normal_tail(x: Value) -> Value:
    tail = polynomial(x, _ROOT_OF_NORMAL_TAIL)
    for _ in range(3):
        tail *= tail
    return select(x < _TAIL_ENDS, tail, 0.0)


def _inverse_of_sigmoid(x: Value) -> Value:
    """1 + exp(-x). The sigmoid is flat where x is large, so its exponent needs less care than that of `_exp`."""
    x = _clamped(x, -89.0, -_LEAST_EXPONENT)
    shifted = x.intrinsic("fmuladd", -1 / log(2), _ROUNDER)
    rest = x.intrinsic("fmuladd", -1 / log(2), _ROUNDER - shifted)
    return _power_in(shifted).intrinsic("fmuladd", polynomial(rest, _POWER_OF_TWO), 1.0)


def _power_in(shifted: Value) -> Value:
    """Two to the number that `_ROUNDER` was added to."""
    return (shifted.bits_as(I32) << 23).bits_as(F32)


# `maximum` and `minimum` give their second operand if either is NaN, so x goes second.


def _at_least(x: Value, low: float) -> Value:
    return maximum(x.like(low), x)


def _at_most(x: Value, high: float) -> Value:
    return minimum(x.like(high), x)


def _clamped(x: Value, low: float, high: float) -> Value:
    return _at_most(_at_least(x, low), high)


def _exp_parts(x: Value) -> tuple[Value, Value]:
    """Give p and f with exp(x) = p * (1 + f), where p is a power of two. From x = 88.4 on, p is infinite."""
    x = _clamped(x, _LEAST_EXPONENT, 89.0)
    shifted = x.intrinsic("fmuladd", 1 / log(2), _ROUNDER)
    exponent = shifted - _ROUNDER
    rest = exponent.intrinsic("fmuladd", _LN2_HIGH - log(2), exponent.intrinsic("fmuladd", -_LN2_HIGH, x))
    fraction = (rest * rest).intrinsic("fmuladd", polynomial(rest, _EXP_TAIL), rest)
    return _power_in(shifted), fraction


def _exp(x: Value) -> Value:
    power, fraction = _exp_parts(x)
    return power * (fraction + 1.0)


def _expm1(x: Value) -> Value:
    """exp(x) - 1, with a small relative error near 0 too."""
    power, fraction = _exp_parts(x)
    return power.intrinsic("fmuladd", fraction, power - 1.0)
