"""Pointers of generated code."""

from dataclasses import dataclass

from sash.jit.types import I32, I64, MASK, POINTER, Type
from sash.jit.values import Index, Operand, Value, as_value, constant


@dataclass(frozen=True, slots=True)
class Pointer:
    """Counts in elements. Accesses assume no alignment beyond the element's own."""

    address: Value
    element: Type

    def __add__(self, offset: Index) -> "Pointer":
        if isinstance(offset, int) and offset == 0:
            return self
        code = self.address.code
        moved = code.emit(POINTER, f"getelementptr {self.element}, {self.address}, {as_value(code, offset)}")
        return Pointer(moved, self.element)

    def of(self, element: Type) -> "Pointer":
        return Pointer(self.address, element)

    def as_integer(self) -> Value:
        return self.address.code.emit(I64, f"ptrtoint {self.address} to i64")

    def load(self, lanes: int = 0, mask: Value | None = None) -> Value:
        """Lanes outside the mask are not touched, and give 0."""
        code, type = self.address.code, self.element.by(lanes)
        if mask is None:
            return code.emit(type, f"load {type}, {self.address}, align {self.element.bytes}")
        alignment = constant(code, I32, self.element.bytes)
        return code.call(
            type, f"llvm.masked.load.{type.suffix}.p0", self.address, alignment, mask, constant(code, type, 0)
        )

    def gather(self, offsets: Value) -> Value:
        """Load each lane from its own offset."""
        code, lanes = self.address.code, offsets.lanes
        type, places = self.element.by(lanes), POINTER.by(lanes)
        addresses = code.emit(places, f"getelementptr {self.element}, {self.address}, {offsets}")
        settings = constant(code, I32, self.element.bytes), constant(code, MASK.by(lanes), 1), constant(code, type, 0)
        return code.call(type, f"llvm.masked.gather.{type.suffix}.v{lanes}p0", addresses, *settings)

    def load_to_replace(self, lanes: int) -> Value:
        """Volatile, or LLVM would turn a maximum that is stored back here into a masked store, which is slow."""
        type = self.element.by(lanes)
        return self.address.code.emit(type, f"load volatile {type}, {self.address}, align {self.element.bytes}")

    def store(self, value: Operand, mask: Value | None = None) -> None:
        """Masked stores are slow on some CPUs, so keep them out of steady loops."""
        code = self.address.code
        if not isinstance(value, Value):
            value = constant(code, self.element, value)
        if mask is None:
            code.statement(f"store {value}, {self.address}, align {self.element.bytes}")
        else:
            alignment = constant(code, I32, self.element.bytes)
            code.call(None, f"llvm.masked.store.{value.type.suffix}.p0", value, self.address, alignment, mask)

    def stream(self, vector: Value) -> None:
        """Store without first reading the cache line. The address must be a multiple of the vector's size."""
        alignment = vector.lanes * self.element.bytes
        self.address.code.statement(f"store {vector}, {self.address}, align {alignment}, !nontemporal !{{i32 1}}")

    def prefetch(self, *, level: int = 1, to_write: bool = False) -> None:
        """A hint for that level of the cache, which never faults: the address may lie outside any array."""
        code = self.address.code
        code.call(
            None,
            "llvm.prefetch.p0",
            self.address,
            *(constant(code, I32, flag) for flag in (int(to_write), 4 - level, 1)),
        )

    def load_atomic(self) -> Value:
        return self.address.code.emit(self.element, f"load atomic {self.element}, {self.address} acquire, align 8")

    def store_atomic(self, value: Index) -> None:
        code = self.address.code
        code.statement(f"store atomic {as_value(code, value)}, {self.address} release, align 8")

    def update_atomic(self, operation: str, value: Index) -> None:
        code = self.address.code
        code.emit(self.element, f"atomicrmw {operation} {self.address}, {as_value(code, value)} acq_rel")

    def swap_if(self, expected: Index, new: Index) -> Value:
        """Compare and exchange; whether it did."""
        code = self.address.code
        operands = f"{self.address}, {as_value(code, expected)}, {as_value(code, new)}"
        pair = code.emit(self.element, f"cmpxchg {operands} acq_rel acquire")
        return code.emit(MASK, f"extractvalue {{{self.element}, i1}} {pair.name}, 1")
