"""Whether two operations agree, where they first differ, and for which input sizes."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from typing import NamedTuple

from sash.errors import SashError
from sash.explaining import words
from sash.geometry.axes import Axis, Shape
from sash.geometry.policies import Extremum
from sash.ops.checks import as_shape
from sash.ops.convolution import Convolve
from sash.ops.correlation import Correlate
from sash.ops.operation import Operation
from sash.ops.pooling import Pool, Unpool
from sash.ops.quantised import require_floats
from sash.ops.viewed import Viewed, as_viewed
from sash.ops.weights import WeightSizes
from sash.porting.borders import has_border, has_changing_border, with_border_as_pad
from sash.porting.compare_sides import Side, paired, parameters_for, sliding_axes
from sash.porting.compare_sizes import AxisAgreement, sizes
from sash.porting.compare_windows import Difference, differences
from sash.porting.weights import conversion


@dataclass(frozen=True, repr=False)
class Comparison:
    calls: tuple[str, str]
    input_shapes: tuple[Shape, Shape]  # each in its call's layout
    output_shapes: tuple[Shape | None, Shape | None]  # None: the call refuses
    differences: tuple[Difference, ...]  # of the results for finite float32 values, once the layouts are matched
    caveats: tuple[Difference, ...]  # all others
    sizes: tuple[AxisAgreement, ...]
    fix: str | None = None  # This line would make the second agree, in its framework's words.

    @property
    def agree(self) -> bool:
        return not self.differences

    def to_json(self) -> str:
        return json.dumps({"agree": self.agree, **asdict(self, dict_factory=_as_released)}, indent=2)

    def __repr__(self) -> str:
        verdict = "differ" if self.differences else "agree"
        lines = [
            f"The calls {verdict} on {self.input_shapes[0]}{', with caveats' * (self.agree and bool(self.caveats))}."
        ]
        sides = zip(("first ", "second"), self.calls, self.input_shapes, self.output_shapes, strict=True)
        for name, call, shape, output in sides:
            lines += [f"  {name}  {call}", f"          {shape} -> {output or 'refused'}"]
        for heading, found in (("Differences", self.differences), ("Caveats", self.caveats)):
            lines += ["", heading] * bool(found)
            lines += [f"  {line}" for one in found for line in one.lines()]
        lines += ["", "To agree, make the second", f"  {self.fix}"] * bool(self.fix)
        return "\n".join([*lines, *self._sizes()])

    def _sizes(self) -> Iterator[str]:
        alike: dict[object, list[AxisAgreement]] = {}
        for axis in self.sizes:
            alike.setdefault((axis.agree, axis.differ), []).append(axis)
        for group in alike.values():
            found = group[0]
            yield ""
            held = f", varied alone from {found.held}" * (len(self.sizes) > 1)
            yield f"Sizes of {words.axes([axis.axis for axis in group])}{held}"
            if found.agree is None:
                yield "  not worked out: the windows or the output are too long to try every case"
            else:
                yield from (f"  agree   {found.agree}", f"  differ  {found.differ}")


class Compared(NamedTuple):
    """A comparison, and what a fix must know besides."""

    comparison: Comparison
    shapes: tuple[Shape, ...]  # These are those of all the first's inputs.
    has_bias: bool  # The second should have one.
    is_last: bool  # The second has its channels last.


def _as_released(fields: list[tuple[str, object]]) -> dict[str, object]:
    """In this JSON, a set of sizes has its list under another name, and no axis."""
    found = dict(fields)
    if "listed" not in found:
        return found
    return {"besides": found["listed"], **{key: found[key] for key in ("start", "period", "remainders")}}


def compare_operations(
    first: Operation,
    second: Operation,
    *shapes: Sequence[int],
    second_parameters: Sequence[Sequence[int]] = (),
    has_sizes: bool = True,
) -> Compared:
    """`shapes` are those of the first call's inputs. The second gets them in its own layouts.

    A second convolution with a weight and a bias of its own has their shapes in `second_parameters`.
    """
    wholes = _comparable(first), _comparable(second)
    cores = wholes[0].core, wholes[1].core
    if kind_of(cores[0]) != kind_of(cores[1]):
        raise SashError(
            f"{first} is {kind_of(cores[0])}, but {second} is {kind_of(cores[1])}. Compare two of one kind."
        )
    given, *rest = first.checked_shapes([*shapes, *_lent(*wholes, shapes, second_parameters)])
    shape = wholes[0].core_shape(given)
    axes = tuple(range(len(shape)))
    own = (
        cores[1].checked_shapes([shape, *second_parameters])[1:] if second_parameters and not _implies(cores[1]) else ()
    )
    one = Side(cores[0], tuple(rest) if isinstance(cores[0], Convolve) else (), axes, wholes[0].core_pad)
    if isinstance(cores[0], Convolve):
        cores[0].check_weights(rest[0], rest[1] if rest[1:] else None)
    sides = paired(one, Side(cores[1], own, axes, wholes[1].core_pad), shape)
    has_sizes &= not any(map(has_changing_border, cores))
    sides = _with_pad_for_border(sides[0], wholes[0], shape), _with_pad_for_border(sides[1], wholes[1], shape)
    for side in sides:
        if side.pad:
            side.pad.require_along(sliding_axes(side, side.own(shape)), len(shape))
    results = [_result(side, shape) for side in sides]
    if all(isinstance(result, str) for result in results):
        raise SashError(f"neither call takes the shape {given}. {first} {results[0]}")
    if not any(isinstance(result, str) for result in results):
        found = [*_of_weights(sides, shape), *_of_steps(wholes, sides)]
        has_sizes &= not found
        found += differences(*sides, shape, (sides[0].place(shape), sides[1].place(shape)))
    else:
        ours, theirs = (result if isinstance(result, str) else "takes it" for result in results)
        found = [Difference("refusal", "the input", ours, theirs)]
        has_sizes &= all(_suits(side, shape) for side in sides) and not any(_of_weights(sides, shape))
    inputs = given, _before_views(wholes[1], sides[1].own(shape))
    outputs = [
        None
        if isinstance(result, str)
        else result
        if isinstance(side.op, Unpool)
        else whole.output_shape(x, *side.parameters)
        for whole, side, x, result in zip(wholes, sides, inputs, results, strict=True)
    ]
    sliding = sorted({side.order[axis] for side in sides for axis in sliding_axes(side, shape)})
    comparison = Comparison(
        (str(first), str(second)),
        inputs,
        (outputs[0], outputs[1]),
        tuple(found),
        tuple(caveat for caveat in _caveats(wholes, sides, shape) if caveat.kind not in {one.kind for one in found}),
        sizes(*sides, shape, sliding) if has_sizes else (),
    )
    deciding = sides[0] if isinstance(cores[0], Convolve) and cores[0].takes_bias else sides[1]
    is_last = len(shape) - 1 not in sliding_axes(sides[1], sides[1].own(shape))
    return Compared(comparison, (given, *rest), len(deciding.parameters) > 1, is_last)


def _comparable(op: Operation) -> Viewed:
    if isinstance(op, Correlate):
        raise SashError(f"{op} is not compared. Give `conv` with one channel in its place.")
    require_floats(op)
    if (whole := as_viewed(op)).batch_groups > 1:
        raise SashError(
            f"{op} has groups in the batch, which are not compared. Lay its parts side by side as channels."
        )
    return whole


def _with_pad_for_border(side: Side, whole: Viewed, shape: Shape) -> Side:
    if not has_border(whole.core):
        return side
    padded = with_border_as_pad(whole, side.own(shape), side.parameters[0][2:] if side.parameters else ())
    return replace(side, op=padded.inner, pad=padded.pad)


def _implies(op: Operation) -> bool:
    return isinstance(op, Convolve) and op.implied is not None


def _lent(
    first: Viewed, second: Viewed, shapes: Sequence[Sequence[int]], parameters: Sequence[Sequence[int]]
) -> tuple[Shape, ...]:
    """A function that is given no weight takes that of the layer that it is compared with."""
    op, other = first.core, second.core
    if len(shapes) != 1 or not isinstance(op, Convolve) or not isinstance(other, Convolve) or op.implied:
        return ()
    if other.implied and other.rank and len(shape := first.core_shape(as_shape(shapes[0]))) > other.rank:
        parameters = other.implied(shape[-1 if op.channels_last else -1 - other.rank])
    if not parameters:
        return ()
    return parameters_for(op, other.weights.read(as_shape(parameters[0]), None), has_bias=len(parameters) > 1)


def _before_views(op: Viewed, shape: Shape) -> Shape:
    """The input that gives the core this shape."""
    axes = op.input_axes or ()
    return tuple(shape[axes.index(axis)] for axis in range(len(axes))) if len(axes) == len(shape) else shape


def _of_steps(wholes: tuple[Viewed, Viewed], sides: tuple[Side, Side]) -> Iterator[Difference]:
    one, other = (side.shared(op.steps) if op.steps else None for op, side in zip(wholes, sides, strict=True))
    if one != other:
        texts = [f"one in {steps}" if steps else "all" for steps in (one, other)]
        yield Difference("cells", "the cells of the result that are kept", *texts)  # type: ignore[arg-type]


def kind_of(op: Operation) -> str:
    if isinstance(op, Convolve):
        return "a transposed convolution" if op.transposed else "a convolution"
    return "an unpooling" if isinstance(op, Unpool) else "a pooling"


def _result(side: Side, shape: Shape) -> Shape | str:
    """The output's shape, or the refusal."""
    try:
        return side.output_shape(shape)
    except SashError as error:
        return f"refuses it: {str(error).removeprefix(f'{side.op}: ')}"


def _suits(side: Side, shape: Shape) -> bool:
    """Whether the side takes this shape's channels and its weights, which no other size would mend."""
    if not isinstance(side.op, Convolve):
        return True
    anywhere = replace(side.op, place=lambda _, kernel: tuple(Axis(taps, taps) for taps in kernel))
    return not isinstance(_result(replace(side, op=anywhere), shape), str)


def _of_weights(sides: tuple[Side, Side], shape: Shape) -> Iterator[Difference]:
    one, other = (side.weight_sizes(shape) for side in sides)
    if one != other and one and other:
        yield Difference("weights", "the weights", _weights_text(one), _weights_text(other))
    # TensorFlow and JAX add a bias in a step of its own, so there the lack of one is a caveat.
    if all(isinstance(side.op, Convolve) and side.op.takes_bias for side in sides):
        yield from _of_bias(sides)


def _weights_text(weight_sizes: WeightSizes) -> str:
    filters, channels = words.plural(weight_sizes.filters, "filter"), words.plural(weight_sizes.channels, "channel")
    return (
        f"{words.plural(weight_sizes.groups, 'group')} of {filters} over {channels}, with kernel {weight_sizes.kernel}"
    )


def _of_bias(sides: tuple[Side, Side]) -> Iterator[Difference]:
    one, other = ("is added" if len(side.parameters) > 1 else "is not added" for side in sides)
    if one != other:
        yield Difference("bias", "a bias", one, other)


def _caveats(wholes: tuple[Viewed, Viewed], sides: tuple[Side, Side], shape: Shape) -> Iterator[Difference]:
    first, second = sides
    if any(op.input_axes or op.output_axes for op in wholes):
        texts = [
            f"the input has shape {_before_views(op, side.own(shape))}" for op, side in zip(wholes, sides, strict=True)
        ]
        yield Difference("layout", "the layout, for which see dimension_numbers", texts[0], texts[1])
    elif first.order != second.order:
        one_end, other_end = ("first", "last") if second.order[-1] == 1 else ("last", "first")
        yield Difference(
            "layout",
            "the layout",
            f"channels {one_end}",
            f"channels {other_end}: transpose the input by {second.order}",
        )
    if wholes[0].drops_pooled_axes != wholes[1].drops_pooled_axes:
        texts = ["are dropped" if op.drops_pooled_axes else "are kept" for op in wholes]
        yield Difference("pooled_axes", "the pooled axes of the result", texts[0], texts[1])
    if isinstance(first.op, Convolve) and isinstance(second.op, Convolve):
        yield from _of_weight_layouts(first, second, shape, flips=wholes[0].flips_kernel != wholes[1].flips_kernel)
        yield from _of_bias(sides)
    if isinstance(first.op, Unpool) and isinstance(second.op, Unpool) and first.op.takes_shape != second.op.takes_shape:
        scopes = [
            f"within {'the whole tensor' if op.takes_shape else 'the pooled axes'}" for op in (first.op, second.op)
        ]
        yield Difference("index_form", "the form of indices", scopes[0], scopes[1])
    if isinstance(first.op, Pool) and isinstance(second.op, Pool):
        ours, theirs = first.op.reduction, second.op.reduction
        if words.nan(ours) != words.nan(theirs):
            yield Difference("nan", "a NaN", words.nan(ours), words.nan(theirs))
        elif isinstance(ours, Extremum) and isinstance(theirs, Extremum) and ours.floor != theirs.floor:
            floors = [f"the lowest {'float64' if side.floor == 'own' else 'float32'}" for side in (ours, theirs)]
            yield Difference("floor", "the least result in float64", floors[0], floors[1])
        one, other = first.op.numbering, second.op.numbering
        if one and other and one != other:
            yield Difference("index_form", "the form of indices", words.indices(one), words.indices(other))


def _of_weight_layouts(first: Side, second: Side, shape: Shape, *, flips: bool) -> Iterator[Difference]:
    assert isinstance(first.op, Convolve) and isinstance(second.op, Convolve)
    try:
        one, other = first.weight_sizes(shape), second.weight_sizes(shape)
    except SashError:  # That is reported as a refusal.
        return
    if one and one == other:
        orders = first.op.weights.order_of(first.parameters[0]), second.op.weights.order_of(second.parameters[0])
        if (moves := conversion(*orders, (*one[:3], *one.kernel), flips=flips).moves) != "weight":
            texts = str(first.parameters[0]), f"{second.parameters[0]}: {moves}"
            yield Difference("weight_layout", "the weight's layout", *texts)
