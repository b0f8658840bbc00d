"""The types of generated code."""

import functools
import struct
from typing import Any, Literal, NamedTuple

import numpy as np

Kind = Literal["int", "uint", "float", "half", "bfloat", "llvm bfloat", "pointer"]


class Type(NamedTuple):
    """A scalar (no lanes) or a vector. `half` and `bfloat` are storage only: convert them before arithmetic."""

    kind: Kind
    bits: int
    lanes: int = 0

    @staticmethod
    @functools.cache
    def of(dtype: np.dtype[Any]) -> "Type":
        if dtype.name in ("float16", "bfloat16"):
            return F16 if dtype.name == "float16" else BF16
        return Type("float" if dtype.kind == "f" else "int" if dtype.kind == "i" else "uint", dtype.itemsize * 8)

    @property
    def bytes(self) -> int:
        return self.bits // 8

    @property
    def is_integer(self) -> bool:
        return self.kind in ("int", "uint")

    @property
    def scalar(self) -> "Type":
        return self.by(0)

    def by(self, lanes: int) -> "Type":
        return Type(self.kind, self.bits, lanes)

    def __str__(self) -> str:
        name = {32: "float", 64: "double"}[self.bits] if self.kind == "float" else f"i{self.bits}"
        name = {"pointer": "ptr", "llvm bfloat": "bfloat"}.get(self.kind, name)
        return f"<{self.lanes} x {name}>" if self.lanes else name

    @property
    def suffix(self) -> str:
        """As the names of LLVM's intrinsics spell it."""
        return f"v{self.lanes}" * (self.lanes > 0) + ("f" if self.kind == "float" else "i") + str(self.bits)

    def literal(self, number: float) -> str:
        """The spelling of one element."""
        if self.kind != "float":
            return str(int(number))
        with np.errstate(over="ignore"):  # LLVM takes a float as the double that equals it
            return "0x" + struct.pack(">d", np.float32(number) if self.bits == 32 else number).hex()


MASK = Type("uint", 1)
U8, U16, U32, U64 = (Type("uint", bits) for bits in (8, 16, 32, 64))
I8, I16, I32, I64 = (Type("int", bits) for bits in (8, 16, 32, 64))
F16, BF16, F32, F64 = Type("half", 16), Type("bfloat", 16), Type("float", 32), Type("float", 64)
LLVM_BFLOAT = Type("llvm bfloat", 16)  # Only intrinsics see it. Elsewhere LLVM would call a library to convert it.
POINTER = Type("pointer", 64)
