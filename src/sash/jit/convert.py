"""Conversions between any two element types, float16 and bfloat16 included."""

from sash.jit.types import BF16, F16, F32, I32, U16, U32, Type
from sash.jit.values import Value, maximum, minimum, select


def convert(value: Value, element: Type) -> Value:
    """A float that becomes an integer is rounded to the nearest even and saturates; NaN becomes 0."""
    if value.type.scalar == element:
        return value
    if value.type.scalar in (F16, BF16):
        return convert(_from_half(value) if value.type.scalar == F16 else (_bits(value) << 16).bits_as(F32), element)
    if element in (F16, BF16):
        narrowed = (_to_half if element == F16 else _to_bfloat)(value.to(F32))
        return Value(value.code, element.by(value.lanes), narrowed.name)
    if element.is_integer and not value.type.is_integer:
        return _rounded(value, element)
    return value.to(element)


def _bits(value: Value) -> Value:
    return Value(value.code, U16.by(value.lanes), value.name).to(U32)


def _precision(value: Value) -> int:
    return 24 if value.type.bits == 32 else 53


def round_to_even(value: Value) -> Value:
    """By adding a number whose last bit is worth 1, since plain SSE2 has no instruction for it."""
    whole = 2.0 ** (_precision(value) - 1)
    return select(abs(value) < whole, (abs(value) + whole - whole).intrinsic("copysign", value), value)


def _rounded(value: Value, element: Type) -> Value:
    digits = element.bits - (element.kind == "int")
    low, high = -(2**digits) * (element.kind == "int"), 2**digits - 2 ** max(0, digits - _precision(value))
    # `maximum` turns a NaN into `low`.
    clamped: Value = minimum(maximum(select(value.is_nan(), 0.0, value) if low else value, low), high)
    if digits < _precision(value) - 2:  # with the last bit worth 1, the low bits are the rounded number
        return (clamped + (3 << _precision(value) - 2)).bits_as(Type("int", value.type.bits)).to(element)
    return round_to_even(clamped).to(element)


def quantised(value: Value, zero_point: Value, element: Type) -> Value:
    """Round float32 to the nearest even, add the zero point, which is a float too, and saturate to a byte.

    NaN gives the least byte, as in ONNX Runtime on x86.
    """
    low, rounder = -128.0 if element.kind == "int" else 0.0, 1.5 * 2**23
    clamped = minimum(maximum(value, value.like(low - zero_point)), value.like(low + 255 - zero_point))
    return ((clamped + rounder).bits_as(I32) + zero_point.to(I32)).to(element)


def _native_half(value: Value) -> str:
    return f"<{value.lanes} x half>" if value.lanes else "half"


def _from_half(value: Value) -> Value:
    code, result = value.code, F32.by(value.lanes)
    if code.target.converts_half:
        half = code.emit(value.type, f"bitcast {value} to {_native_half(value)}")
        return code.emit(result, f"fpext {_native_half(value)} {half.name} to {result}")
    bits = _bits(value)
    magnitude = bits & 0x7FFF
    rebiased = (magnitude << 13) + select(magnitude >= 0x7C00, bits.like(224 << 23), 112 << 23)
    subnormal = (magnitude.to(Type("int", 32)).to(F32) * 2.0**-24).bits_as(U32)
    return (select(magnitude < 0x400, subnormal, rebiased) | (bits & 0x8000) << 16).bits_as(F32)


def _to_half(value: Value) -> Value:
    code, result = value.code, U16.by(value.lanes)
    if code.target.converts_half:
        half = code.emit(result, f"fptrunc {value} to {_native_half(value)}")
        return code.emit(result, f"bitcast {_native_half(value)} {half.name} to {result}")
    size = minimum(abs(value), 65536.0)
    normal = _round_off(size.bits_as(U32) - (112 << 23), 13)
    subnormal = (size + 0.5).bits_as(U32) & 0x7FF  # the last bit of 0.5 is worth 2**-24, as a subnormal's is
    magnitude = select(value.is_nan(), 0x7E00, select(size < 2.0**-14, subnormal, normal))
    return (magnitude | value.bits_as(U32) >> 16 & 0x8000).to(U16)


def _to_bfloat(value: Value) -> Value:
    return select(value.is_nan(), 0x7FC0, _round_off(value.bits_as(U32), 16)).to(U16)


def _round_off(bits: Value, count: int) -> Value:
    """Drop the low bits, rounding to the nearest even."""
    return (bits + ((1 << count - 1) - 1) + (bits >> count & 1)) >> count
