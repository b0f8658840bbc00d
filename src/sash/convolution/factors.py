"""From the source's elements to the factors that the microkernel multiplies.

source               factors                    padding
floats               converted                  0
bytes, widened       less the zero point        0
bytes, as bytes      perhaps moved by 128       the zero point, moved alike
"""

from collections.abc import Mapping
from dataclasses import dataclass

from sash.convolution.contraction import Contraction
from sash.jit.builder import Builder
from sash.jit.convert import convert
from sash.jit.memory import Pointer
from sash.jit.products import Products, to_bfloat_flushing
from sash.jit.types import BF16, F32, I32, I64, Type
from sash.jit.values import Index, Value, as_value, constant


@dataclass(frozen=True, slots=True)
class Factors:
    source: Type
    products: Products
    spare: int = 0  # A group's last word has room for so many more channels. It is filled up with zeros.

    @staticmethod
    def of(contraction: Contraction) -> "Factors":
        return Factors(contraction.source, contraction.products, -contraction.channels % contraction.products.k)

    @property
    def are_the_source(self) -> bool:
        """Whether the microkernel can read the source as it is."""
        return self.source == self.products.input and not self.spare

    @property
    def has_zero_point(self) -> bool:
        return self.source.bytes == 1

    def zero_point(self, operands: Mapping[str, Pointer]) -> Index:
        return operands["zero_point"].of(I32).load().to(I64) if self.has_zero_point else 0

    def made_from(self, values: Value, zero_point: Index) -> Value:
        factor = self.products.input
        if not self.has_zero_point:
            return to_bfloat_flushing(values) if (self.source, factor) == (F32, BF16) else convert(values, factor)
        if factor.bytes == 1:
            return values if factor == self.source else (values ^ -128).to(factor)
        wide = factor if factor.is_integer else I32
        return (values.to(wide) - as_value(values.code, zero_point, wide)).to(factor)

    def padding_word(self, zero_point: Index) -> Index:
        """The bits of a word that stands for zero."""
        if self.products.input.bytes > 1:
            return 0
        return ((zero_point if self.products.input == self.source else zero_point + 128) & 0xFF) * 0x01010101

    def padding(self, code: Builder, zero_point: Index, value: float) -> Value:
        """One word of padding. Only floats that are multiplied one by one may have another value than 0."""
        if self.products.input.bytes == 1:
            return as_value(code, self.padding_word(zero_point), I32)
        return constant(code, self.products.accumulator, value)
