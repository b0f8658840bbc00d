"""What all operations share: they are values, identified by the call that made them."""

import functools
import inspect
import numbers
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import prod
from typing import TYPE_CHECKING, Any, ParamSpec, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from sash.errors import SashError
from sash.geometry.axes import Shape
from sash.ops.checks import as_array, as_gradient, as_outputs
from sash.problems import Array
from sash.runtime.layout import ArrayForm, Layout

if TYPE_CHECKING:
    from sash.explaining.explanation import Explanation
    from sash.programs.arrays import ArrayProgram

Gradients = tuple[Array | None, ...]
Out = Array | tuple[Array | None, ...] | None


@dataclass(frozen=True, slots=True)
class Call:
    """A dialect's function, with those arguments that differ from its defaults."""

    function: Callable[..., "Operation"]
    arguments: tuple[tuple[str, Any], ...]
    text: str

    @property
    def dialect(self) -> str:
        return self.function.__module__.rpartition(".")[2]


_NO_CALL = Call(lambda: Operation(), (), "a changed operation")


@dataclass(frozen=True, eq=False, repr=False)
class Operation:
    """A frozen, hashable, picklable description of a window operation. Call it on arrays."""

    # Only a dialect's function sets this. So an operation that is made by `dataclasses.replace` does not pass for the
    # one that it was made from.
    call: Call = field(default=_NO_CALL, init=False)

    def __repr__(self) -> str:
        return self.call.text

    def __hash__(self) -> int:
        return id(self) if self.call is _NO_CALL else hash(self.call.text)

    def __eq__(self, other: object) -> bool:
        if self.call is _NO_CALL:
            return self is other
        return isinstance(other, Operation) and self.call.text == other.call.text

    @property
    def is_named(self) -> bool:
        return self.call is not _NO_CALL

    def named_as(self, other: "Operation") -> Self:
        """A copy that goes by the other's name. It passes for that in caches, so only one such copy may be run."""
        object.__setattr__(made := replace(self), "call", other.call)
        return made

    def __copy__(self) -> Self:
        return self  # It is frozen.

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __reduce__(self) -> tuple[Callable[[], "Operation"], tuple[()]]:
        if self.call is _NO_CALL:
            raise SashError("only an operation that a dialect's function returned can be pickled, not a changed copy.")
        # A pickle names the public function and its arguments alone, so every later release can open it.
        return functools.partial(self.call.function, **dict(self.call.arguments)), ()

    def explain(self, *shapes: Sequence[int] | None) -> "Explanation":
        """Where the windows fall, given one shape an input: text if printed, a picture in a notebook."""
        return self._explanation(self.checked_shapes(shapes))

    def checked_shapes(self, given: Sequence[Sequence[int] | None]) -> tuple[Shape, ...]:
        """One shape for each input, or a refusal."""
        raise NotImplementedError

    def _explanation(self, shapes: tuple[Shape, ...]) -> "Explanation":
        raise NotImplementedError

    def _arrays(self, inputs: Sequence[Any], least: int, most: int = 0) -> list[Array]:
        """An optional last input may be None."""
        arrays = [*inputs[:-1]] if least < len(inputs) <= most and inputs[-1] is None else [*inputs]
        if least <= len(arrays) <= max(least, most) and all([type(array) is np.ndarray for array in arrays]):
            return arrays
        with blaming(self):
            if not least <= len(arrays) <= max(least, most):
                expected = f"{least} or {most} arrays" if most > least else f"{least} array" + "s" * (least > 1)
                raise SashError(f"it takes {expected}, not {len(arrays)}. {_advice_on_count(len(arrays), least)}")
            return [as_array(value) for value in arrays]

    def _delivered(self, results: list[Array], out: Out, accumulate: bool) -> list[Array]:
        """For results that were not computed into `out`."""
        if out is None and not accumulate:
            return results
        with blaming(self):
            given = as_outputs(out, [ArrayForm(Layout.dense(own.shape, own.dtype)) for own in results], accumulate)
        for array, result in zip(given, results, strict=True):
            if array is not None:
                array[...] = array + result if accumulate else result
        return [result if array is None else array for array, result in zip(given, results, strict=True)]

    def _run_into(
        self, program: "ArrayProgram[Any]", inputs: Sequence[Array], out: Out, accumulate: bool
    ) -> list[Array]:
        with blaming(self):
            given = as_outputs(out, program.outputs, accumulate)
        return program.run_into(inputs, given, accumulate)


def _advice_on_count(given: int, least: int) -> str:
    if given > least:
        return "Pass an output as out=, or with -o on the command line."
    if given:
        return "Give the input, and after it the kernel, the weight or the indices."
    return "`backward` takes them after grad."


class Pullback:
    """From the gradient of an operation's first result to a tuple with that of each input; None for an index.

    It holds what `vjp` saved, and may be called any number of times.
    """

    def __init__(self, op: Operation, program: "ArrayProgram[Any]", saved: Sequence[Array], inputs: int) -> None:
        self._op, self._program, self._saved, self._inputs = op, program, saved, inputs

    def __call__(self, grad: ArrayLike, /, *, out: Out = None, accumulate: bool = False) -> Gradients:
        program, expected, unused = self._program, self._program.inputs[0], self._inputs - len(self._program.outputs)
        if type(grad) is not np.ndarray or grad.shape != expected.shape or grad.dtype != expected.dtype:
            with blaming(self._op):
                grad = as_gradient(grad, expected.shape, expected.dtype)
        if out is None and not accumulate:
            return *program.run(grad, *self._saved), *[None] * unused
        if isinstance(out, tuple) and unused and len(out) == self._inputs and all(a is None for a in out[-unused:]):
            out = out[:-unused]
        return *self._op._run_into(program, [grad, *self._saved], out, accumulate), *[None] * unused


class blaming:
    """Put the call in front of a refusal raised inside. As a generator, this would cost a new size several µs."""

    def __init__(self, culprit: object) -> None:
        self._culprit = culprit

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        if isinstance(error, SashError):
            raise SashError(f"{self._culprit}: {error}") from None


Parameters = ParamSpec("Parameters")
Made = TypeVar("Made", bound=Operation)
Prepare = Callable[[Mapping[str, Any]], dict[str, Any]]


def operation(define: Callable[Parameters, Made], prepare: Prepare | None = None) -> Callable[Parameters, Made]:
    """Make a dialect's function. It receives plain Python values, with tuples for all sequences.

    `prepare` sees the keywords first, and may drop them or make them plain.
    """
    package = define.__module__.rpartition(".")[0]
    name = f"{package.rpartition('.')[2]}.{define.__name__}".removeprefix("plain.")
    signature = inspect.signature(define)
    untyped: Callable[..., Made] = define

    @functools.lru_cache(maxsize=256)
    def build(_spelling: str, args: tuple[Any, ...], keywords: tuple[tuple[str, Any], ...]) -> Made:
        with blaming(name):
            try:
                given = signature.bind(*args, **dict(keywords)).arguments
            except TypeError as error:
                raise SashError(f"{error}. Its arguments are {', '.join(signature.parameters)}.") from None
            made = untyped(**given)
        chosen = tuple(
            (key, given[key]) for key in given if repr(given[key]) != repr(signature.parameters[key].default)
        )
        text = f"{name}({', '.join(f'{key}={value!r}' for key, value in chosen)})"
        object.__setattr__(made := replace(made), "call", Call(public, chosen, text))
        return made

    def from_any(*args: Any, **keywords: Any) -> Made:
        try:
            plain = tuple(map(_plain, args)), tuple([(key, _plain(keywords[key])) for key in keywords])
            spelling = repr(plain)  # keeps 1, 1.0 and True apart
        except (TypeError, ValueError) as error:
            hint = f"; arrays go to the operation that it returns, as in {name}(...)(x)."
            if "axes" in signature.parameters and any(isinstance(value, Mapping) for value in args):
                hint = ", with one entry for each axis. Name the axes with axes=."
            raise SashError(f"{name}: {error}. Its arguments are numbers, text and short lists{hint}") from None
        return build(spelling, *plain)

    from_literals: Callable[..., Made] = functools.lru_cache(maxsize=256, typed=True)(from_any)

    @functools.wraps(define)
    def public(*args: Parameters.args, **keywords: Parameters.kwargs) -> Made:
        if prepare:
            return from_any(*args, **prepare(keywords))
        for value in (*args, *keywords.values()):
            if type(value) not in _ATOMS and not (type(value) is tuple and _INT.issuperset(map(type, value))):
                return from_any(*args, **keywords)
        return from_literals(*args, **keywords)

    public.__module__ = package  # what a pickle names
    return public


def operation_with(prepare: Prepare) -> Callable[[Callable[..., Operation]], Callable[..., Any]]:
    return lambda define: operation(define, prepare)


_ATOMS = frozenset([int, float, bool, str, type(None)])
_INT = frozenset([int])
_CONVERSIONS: list[tuple[type, type]] = [(np.bool_, bool), (str, str), (numbers.Integral, int), (numbers.Real, float)]
_LONGEST_LIST = 64


def _plain(value: Any, depth: int = 0) -> Any:
    """An argument as a hashable literal, whatever container or number type it came in."""
    if type(value) in _ATOMS:
        return value
    if isinstance(value, bytes):  # as ONNX stores its text
        return value.decode(errors="replace")
    if isinstance(value, np.dtype | type):
        return np.dtype(value).name
    for kind, convert in _CONVERSIONS:
        if isinstance(value, kind):
            return convert(value)
    if hasattr(value, "as_numpy_dtype"):  # one of TensorFlow's types
        return np.dtype(value.as_numpy_dtype).name
    if depth < 4 and hasattr(value, "tolist") and prod(np.shape(value)) <= _LONGEST_LIST:
        return _plain(value.tolist(), depth + 1)
    if depth < 4 and isinstance(value, Sequence) and len(value) <= _LONGEST_LIST:
        return tuple([_plain(entry, depth + 1) for entry in value])
    raise TypeError(f"it cannot take this {type(value).__name__}")
