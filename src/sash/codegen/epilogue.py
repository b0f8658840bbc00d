"""The code of the epilogue, which every strategy uses to write its results."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from sash.codegen.activations import activate, vectors_together
from sash.epilogue import Epilogue
from sash.jit.builder import Builder
from sash.jit.convert import convert, quantised
from sash.jit.memory import Pointer
from sash.jit.products import to_bfloat_flushing
from sash.jit.types import BF16, F16, F32, Type
from sash.jit.values import Index, Value, pick
from sash.runtime.steps import Operand


class EpilogueOperands(NamedTuple):
    """Where the epilogue's operands start. Those that it does not have are never read."""

    bias: Pointer
    scale: Pointer
    shift: Pointer
    slopes: Pointer
    quantisation: Pointer
    residual: Pointer

    @staticmethod
    def among(code: Builder, operands: Mapping[str, Pointer]) -> "EpilogueOperands":
        return EpilogueOperands(*(operands.get(name) or code.pointer(0) for name in EpilogueOperands._fields))


class Result(NamedTuple):
    """A vector on its way into the epilogue."""

    values: Value
    channel: Index
    residual_offset: Index


class TypedEpilogue(NamedTuple):
    """An epilogue with the types of its operands, which is all that its code depends on."""

    epilogue: Epilogue
    destination: Type
    operand_types: tuple[Type, ...] = ()  # These follow the order of `epilogue.operands`.
    flushes: bool = False  # Results that are subnormal in bfloat16 become zero, as the dot product's own sums do.

    @staticmethod
    def of(epilogue: Epilogue, operands: Mapping[str, Operand]) -> "TypedEpilogue":
        destination = Type.of(operands["destination"].layout.dtype)
        return TypedEpilogue(
            epilogue, destination, tuple([Type.of(operands[name].layout.dtype) for name in epilogue.operands])
        )

    def apply(
        self,
        operands: EpilogueOperands,
        values: Value,
        channel: Index,
        residual_offset: Index,
        *,
        lanes_are_channels: bool,
        mask: Value | None = None,
    ) -> Value:
        """Do the arithmetic, in the values' own type unless they or the bias are integers.

        The lanes hold consecutive channels from `channel` on, or they all hold that one. The residual's elements are
        consecutive, and only those in the mask are read.
        """
        epilogue, types = self.epilogue, dict(zip(self.epilogue.operands, self.operand_types, strict=True))

        def read(name: str, offset: Index, lanes: int, mask: Value | None = None) -> Value:
            return convert((getattr(operands, name).of(types[name]) + offset).load(lanes, mask), values.type.scalar)

        lanes = values.lanes * lanes_are_channels
        if has_whole_bias := epilogue.bias and types["bias"].is_integer:
            values = values.to(types["bias"])  # Sums of integers are whole, even if they were taken in floats.
            values += read("bias", channel, lanes)
        if values.type.is_integer and epilogue._replace(bias=epilogue.bias and not has_whole_bias).changes_values:
            values = values.to(F32)
        if epilogue.bias and not has_whole_bias:
            values += read("bias", channel, lanes)
        if epilogue.scale:
            values *= read("scale", channel, lanes)
        if epilogue.shift:
            values += read("shift", channel, lanes)
        if epilogue.residual:
            values += read("residual", residual_offset, values.lanes, mask)
        if epilogue.activation:
            values = activate(
                epilogue.activation, values, read("slopes", channel, lanes) if "slopes" in types else None
            )
        if epilogue.quantises == "onednn":
            return values * read("quantisation", 0, 0) + read("quantisation", 1, 0)
        return quantised(values, read("quantisation", 1, 0), self.destination) if epilogue.quantises else values

    def apply_to_each(
        self,
        operands: EpilogueOperands,
        results: Sequence[Result],
        *,
        lanes_are_channels: bool,
        mask: Value | None = None,
    ) -> Iterator[Value]:
        """The same for several vectors of one type, which is quicker if the activation is a long one."""
        activation, (first, _, _) = self.epilogue.activation, results[0]
        count = vectors_together(activation, first.code.target)
        if activation is None or count == 1 or self.epilogue.quantises:
            yield from (self.apply(operands, *own, lanes_are_channels=lanes_are_channels, mask=mask) for own in results)
            return
        linear = self._replace(epilogue=self.epilogue._replace(activation=None))
        for start in range(0, len(results), count):
            group = results[start : start + count]
            vectors = [*linear.apply_to_each(operands, group, lanes_are_channels=lanes_are_channels, mask=mask)]
            joined = activate(activation, pick(vectors, range(len(vectors) * first.lanes)))
            yield from (joined.shuffle(range(lane, lane + first.lanes)) for lane in range(0, joined.lanes, first.lanes))

    def rounded(self, values: Value) -> Value:
        return to_bfloat_flushing(values) if self.flushes else convert(values, self.destination)

    def store(self, code: Builder, place: Pointer, values: Value, repeated: Index, mask: Value | None = None) -> None:
        """Round the values to the destination's type, and write or add those in the mask.

        The last vector of a row is often moved back to overlap its neighbour, which another thread may own. So an
        accumulating store leaves the first `repeated` lanes to that neighbour.
        """
        values = self.rounded(values)
        if not self.epilogue.accumulate:
            place.store(values, mask)
            return
        wide = F32 if self.destination in (F16, BF16) else self.destination
        total = convert(convert(place.load(values.lanes, mask), wide) + convert(values, wide), self.destination)
        for is_whole in code.cases(repeated <= 0 if mask is None else False):
            if is_whole:
                place.store(total)
            else:
                fresh = code.between(code.iota(values.lanes), repeated, values.lanes)
                place.store(total, fresh if mask is None else fresh & mask)
