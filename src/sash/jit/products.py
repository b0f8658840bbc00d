"""Multiply-adds, among them the dot products that add several narrow products into each 32-bit lane.

    inputs     | a0 a1 a2 a3 |      A *word* is k consecutive channels in the room of one accumulator. Generated code
    weights    | w0 w1 w2 w3 |      moves words as it moves sums, and only a multiply-add looks inside them.
    lane       += a0 w0 + a1 w1 + a2 w2 + a3 w3

Each instruction also has an *expansion* in plain ones, with the same bits. So any CPU can test any schedule.
"""

from collections.abc import Sequence
from typing import NamedTuple

from sash.jit.convert import convert
from sash.jit.target import Target
from sash.jit.types import BF16, F32, I8, I16, I32, LLVM_BFLOAT, U8, U32, Type
from sash.jit.values import Value, pick, select

FEWEST_LANES = 4  # No dot product works on a vector of under 128 bits.
_SMALLEST_NORMAL = 2.0**-126


class Products(NamedTuple):
    """The types of a multiply-add."""

    input: Type
    weight: Type
    accumulator: Type

    @staticmethod
    def plain(element: Type) -> "Products":
        return Products(element, element, element)

    @property
    def k(self) -> int:
        """A word has so many factors."""
        return self.accumulator.bytes // self.weight.bytes

    def is_fused(self, target: Target) -> bool:
        """Whether it is one instruction, and needs no register for the product."""
        if self.k == 1:
            return target.fuses and not self.accumulator.is_integer
        return self != SHORT_PAIRS or target.has_vnni

    def cycles(self, target: Target) -> float:
        """The time for one vector, beside that of a float's multiply-add."""
        if not self.accumulator.is_integer or self.is_fused(target):
            return 1
        return 1.25 if self.k > 1 else 2  # The additions of pairs go to other units.


BFLOAT_PAIRS = Products(BF16, BF16, F32)
SHORT_PAIRS = Products(I16, I16, I32)
MIXED_BYTES = Products(U8, I8, I32)
SIGNED_BYTES = Products(I8, I8, I32)


def dot_products(source: Type, factors: Type | None, target: Target) -> Products | None:
    """The target's best way to multiply inputs of this type, if the weights fit in the type `factors`."""
    if factors == BF16:
        return BFLOAT_PAIRS if target.multiplies_bfloat16 else None
    if factors == I8 and target.has("dotprod"):
        return MIXED_BYTES if source == U8 and target.has("i8mm") else SIGNED_BYTES
    if factors == I8 and target.has_vnni:
        return MIXED_BYTES
    # Without VNNI, x86's product of bytes would saturate at 16 bits. That of 16-bit integers is exact.
    return SHORT_PAIRS if factors in (I8, I16) and target.is_x86 else None


def words_of(factors: Sequence[Value], accumulator: Type) -> Value:
    """Put lane i of each vector into word i. The first vector goes into the lowest bits."""
    if len(factors) == 1:
        return factors[0]
    bits, unsigned = factors[0].type.bits, Type("uint", factors[0].type.bits)
    words, *others = (own.bits_as(unsigned).to(U32) for own in factors)
    for number, own in enumerate(others, 1):
        words |= own << number * bits
    return words.bits_as(accumulator)


def multiply_add(products: Products, inputs: Value, weights: Value, total: Value) -> Value:
    """All three are vectors of the accumulator's type."""
    if products.k == 1:
        return total + inputs * weights if total.type.is_integer else inputs.intrinsic("fmuladd", weights, total)
    if _is_native(32 * total.lanes, total.code.target):
        return _instruction(products, inputs, weights, total)
    if products == BFLOAT_PAIRS:
        expand = _as_arm_adds_pairs if total.code.target.has("bf16") else _as_x86_adds_pairs
        return expand(_halves(inputs), _halves(weights), total)
    terms = inputs.bits_as(products.input).to(I32) * weights.bits_as(products.weight).to(I32)
    return sum((terms.shuffle(range(first, terms.lanes, products.k)) for first in range(products.k)), total)


def _is_native(bits: int, target: Target) -> bool:
    """LLVM splits plain vectors that are too wide for the CPU, but not those of an intrinsic."""
    return not target.expanded and (bits == 128 or target.has("avx2" if bits == 256 else "avx512bw"))


def _instruction(products: Products, inputs: Value, weights: Value, total: Value) -> Value:
    code, bits = total.code, 32 * total.lanes
    if products == SHORT_PAIRS:
        name = {128: "sse2.pmadd.wd", 256: "avx2.pmadd.wd", 512: "avx512.pmaddw.d.512"}[bits]
        return total + code.call(total.type, f"llvm.x86.{name}", inputs.bits_as(I16), weights.bits_as(I16))
    if products == BFLOAT_PAIRS:
        name = "aarch64.neon.bfdot.v4f32.v8bf16" if code.target.is_arm else f"x86.avx512bf16.dpbf16ps.{bits}"
        factors = LLVM_BFLOAT
    elif code.target.is_arm:
        name, factors = f"aarch64.neon.{'usdot' if products == MIXED_BYTES else 'sdot'}.v4i32.v16i8", I8
    else:  # LLVM 20 takes words here, and later versions still accept them.
        name, factors = f"x86.avx512.vpdpbusd.{bits}", I32
    return code.call(total.type, f"llvm.{name}", total, inputs.bits_as(factors), weights.bits_as(factors))


def to_bfloat_flushing(values: Value) -> Value:
    """Round floats as the instruction beside x86's dot product does, which takes subnormal numbers for zero."""
    code, bits = values.code, 32 * values.lanes
    if not code.target.has("avx512bf16") or bits < 256 or bits.bit_count() > 1 or code.target.expanded:
        return convert(flushed(values), BF16)
    if bits > 1024:
        halves = range(values.lanes // 2), range(values.lanes // 2, values.lanes)
        return pick([to_bfloat_flushing(values.shuffle(half)) for half in halves], range(values.lanes))
    result = LLVM_BFLOAT.by(values.lanes)
    if bits < 1024:
        return code.call(result, f"llvm.x86.avx512bf16.cvtneps2bf16.{bits}", values).bits_as(BF16)
    high, low = values.shuffle(range(16, 32)), values.shuffle(range(16))
    return code.call(result, "llvm.x86.avx512bf16.cvtne2ps2bf16.512", high, low).bits_as(BF16)


def _halves(words: Value) -> tuple[Value, Value]:
    """The even factor and the odd one. Both makers' instructions take subnormal numbers for zero."""
    bits = words.bits_as(U32)
    return flushed((bits << 16).bits_as(F32)), flushed((bits & 0xFFFF0000).bits_as(F32))


def flushed(values: Value) -> Value:
    """Subnormal numbers become zeros of their sign."""
    return select(abs(values) < _SMALLEST_NORMAL, values.like(0.0).intrinsic("copysign", values), values)


def _as_x86_adds_pairs(inputs: Sequence[Value], weights: Sequence[Value], total: Value) -> Value:
    """Two multiply-adds, the odd one first. Within float32's range the products are exact, so they need no fusing."""
    for half in 1, 0:
        total = flushed(inputs[half].intrinsic("fmuladd", weights[half], flushed(total)))
    return total


def _as_arm_adds_pairs(inputs: Sequence[Value], weights: Sequence[Value], total: Value) -> Value:
    even, odd = (flushed(a * b) for a, b in zip(inputs, weights, strict=True))
    return _sum_rounded_to_odd(flushed(total), _sum_rounded_to_odd(even, odd))


def _sum_rounded_to_odd(a: Value, b: Value) -> Value:
    """Knuth's two-sum finds the error. If there is one, the sum is truncated, and its last bit is set."""
    total = a + b
    from_b = total - a
    error, bits = (a - (total - from_b)) + (b - from_b), total.bits_as(I32)
    truncated = bits + ((bits ^ error.bits_as(I32)) >> 31)
    return flushed(select(abs(error) > 0.0, truncated | 1, bits).bits_as(F32))
