"""Whether two operations agree, where they first differ, and for which input sizes."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace

from sash.errors import SashError
from sash.explaining import words
from sash.geometry.axes import Axis, Shape
from sash.geometry.policies import Extremum
from sash.ops.convolution import Convolve
from sash.ops.operation import Operation
from sash.ops.pooling import Pool, Unpool
from sash.ops.quantised import require_floats
from sash.ops.weights import Depthwise, GroupsFirst, KernelFirst, KernelLast, WeightSizes
from sash.porting.compare_sides import Side, paired, sliding_axes
from sash.porting.compare_sizes import AxisAgreement, sizes
from sash.porting.compare_windows import Difference, differences
from sash.porting.input_pad import InputPad

_WEIGHT_ORDERS = {
    KernelLast: "channels, then the kernel",
    KernelFirst: "the kernel, then channels",
    Depthwise: "the kernel, channels, then the multiplier",
    GroupsFirst: "groups, outputs, inputs, then the kernel",
}


@dataclass(frozen=True, repr=False)
class Comparison:
    calls: tuple[str, str]
    input_shapes: tuple[Shape, Shape]  # each in its call's layout
    output_shapes: tuple[Shape | None, Shape | None]  # None: the call refuses
    differences: tuple[Difference, ...]  # of the results for finite float32 values, once the layouts are matched
    caveats: tuple[Difference, ...]  # all others
    sizes: tuple[AxisAgreement, ...]

    @property
    def agree(self) -> bool:
        return not self.differences

    def to_json(self) -> str:
        return json.dumps({"agree": self.agree, **asdict(self)}, indent=2)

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
            for one in found:
                lines += [f"  {one.subject}", f"    first   {one.first}", f"    second  {one.second}"]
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


def compare(
    first: Operation,
    second: Operation,
    *shapes: Sequence[int],
    second_parameters: Sequence[Sequence[int]] = (),
    pads: tuple[InputPad | None, InputPad | None] = (None, None),
) -> Comparison:
    """`shapes` are those of the first call's inputs. The second gets them in its own layouts.

    A second convolution with a weight and a bias of its own has their shapes in `second_parameters`.
    """
    require_floats(first)
    require_floats(second)
    if _kind(first) != _kind(second):
        raise SashError(f"{first} is {_kind(first)}, but {second} is {_kind(second)}. Compare two of one kind.")
    shape, *rest = first.checked_shapes(shapes)
    axes = tuple(range(len(shape)))
    own = second.checked_shapes([shape, *second_parameters])[1:] if second_parameters else ()
    one = Side(first, tuple(rest) if isinstance(first, Convolve) else (), axes, pads[0])
    if isinstance(first, Convolve):
        first.check_weights(rest[0], rest[1] if rest[1:] else None)
    sides = paired(one, Side(second, own, axes, pads[1]), shape)
    for side in sides:
        if side.pad and isinstance(side.op, Convolve) and side.op.transposed:
            raise SashError(f"a pad before {side.op} cannot be compared. Give both calls the padded shape.")
        if side.pad:
            side.pad.require_suits(side.op, len(shape), sliding_axes(side, side.own(shape)))
    results = [_result(side, shape) for side in sides]
    outputs = [None if isinstance(result, str) else result for result in results]
    if not any(outputs):
        raise SashError(f"neither call takes the shape {shape}. {first} {results[0]}")
    if all(outputs):
        found = list(_of_weights(sides, shape))
        has_sizes = not found
        found += differences(*sides, shape, (sides[0].place(shape), sides[1].place(shape)))
    else:
        ours, theirs = (result if isinstance(result, str) else "takes it" for result in results)
        found = [Difference("refusal", "the input", ours, theirs)]
        has_sizes = all(_suits(side, shape) for side in sides) and not any(_of_weights(sides, shape))
    sliding = sorted({side.order[axis] for side in sides for axis in sliding_axes(side, shape)})
    return Comparison(
        (_text(sides[0]), _text(sides[1])),
        (shape, sides[1].own(shape)),
        (outputs[0], outputs[1]),
        tuple(found),
        tuple(caveat for caveat in _caveats(sides, shape) if caveat.kind not in {one.kind for one in found}),
        sizes(*sides, shape, sliding) if has_sizes else (),
    )


def _text(side: Side) -> str:
    return f"{side.op} after {side.pad}" if side.pad else str(side.op)


def _kind(op: Operation) -> str:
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
    # TensorFlow always adds a bias in a step of its own, so there the lack of one is a caveat.
    if not any(
        isinstance(side.op, Convolve) and isinstance(side.op.weights, KernelFirst | Depthwise) for side in sides
    ):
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


def _caveats(sides: tuple[Side, Side], shape: Shape) -> Iterator[Difference]:
    first, second = sides
    if first.order != second.order:
        layouts = ("channels first", "channels last")[:: 1 if second.order[-1] == 1 else -1]
        yield Difference("layout", "the layout", layouts[0], f"{layouts[1]}: transpose the input by {second.order}")
    if isinstance(first.op, Convolve) and isinstance(second.op, Convolve):
        if _weight_order(first.op) != _weight_order(second.op):
            texts = [f"{_weight_order(side.op)}: {side.parameters[0]}" for side in sides]
            yield Difference("weight_layout", "the weight's layout", texts[0], texts[1])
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


def _weight_order(op: Operation) -> str:
    assert isinstance(op, Convolve)
    return _WEIGHT_ORDERS[type(op.weights)]
