"""From a dialect's parsed arguments and an input's shape to the windows of each axis."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from sash.dialects._arguments import Pairs, both_sides, per_axis, refusal, sizes, spread, wholes
from sash.dialects._layout import DataFormat
from sash.errors import SashError
from sash.geometry import rules
from sash.geometry.axes import Axis, Shape, Windows, adaptive
from sash.ops.checks import require_within_limits
from sash.ops.pooling import Unpool

Place = Callable[[Shape], Mapping[int, Windows]]
Rule = Callable[[Axis], Axis]


def floor(axis: Axis) -> Axis:
    return axis


def toward_zero(axis: Axis) -> Axis:
    """Count windows with C's division: one that overhangs by less than a stride is kept, if it is the only one."""
    return rules.full(axis) if axis.span > axis.padded else axis


@dataclass(frozen=True, slots=True)
class Window:
    """A window before the input's size is known."""

    name: str  # the dialect's word for the kernel
    kernel: Shape
    stride: Shape
    padding: Pairs | None = None
    dilation: Shape | None = None
    rule: Rule = floor
    fewest: int = 1  # an axis with fewer windows is refused

    def along(self, entry: int, size: int) -> Axis:
        """One axis, before the rule is applied."""
        left, right = self.padding[entry] if self.padding else (0, 0)
        dilation = self.dilation[entry] if self.dilation else 1
        return Axis(size, self.kernel[entry], self.stride[entry], dilation, left, right)

    def over(self, shape: Shape, axes: Sequence[int]) -> dict[int, Axis]:
        require_cells(shape, axes)
        placed = {number: self.rule(self.along(entry, shape[number])) for entry, number in enumerate(axes)}
        for number, axis in placed.items():
            if axis.outputs < self.fewest:
                raise self.too_wide(number, axis)
        return placed

    def on(self, layout: DataFormat) -> Place:
        return lambda shape: self.over(shape, layout.axes(shape))

    def too_wide(self, number: int, axis: Axis) -> SashError:
        padding = axis.left + axis.right
        return refusal(
            self.name,
            self.kernel,
            f"spans {axis.span} cells{' with its dilation' if axis.dilation > 1 else ''}, but axis {number} of the "
            f"input has {axis.size}{f' ({axis.padded} with padding)' if padding else ''}. "
            f"Shrink the window, or pass an input with at least {axis.span - padding} cells there.",
        )

    def unpooled(self, shape: Shape, axes: Sequence[int], name: str, requested: Shape | None) -> Shape:
        """The shape that pools to `shape`: the least one, or the requested sizes if under a stride away from it."""
        require_cells(shape, axes)
        found = []
        for entry, number in enumerate(axes):
            # "Same" padding depends on the size, and takes this one to be a whole number of strides.
            axis = self.rule(self.along(entry, shape[number] * self.stride[entry]))
            natural = rules.unpooled_size(shape[number], axis.kernel, axis.stride, axis.left, axis.right, axis.dilation)
            size = natural if requested is None else requested[entry]
            if size < 1:
                raise SashError(f"the padding leaves {size} cells on axis {number} of the output. Pad less.")
            if abs(size - natural) >= axis.stride:
                raise refusal(
                    name,
                    requested,
                    f"cannot have been pooled to {shape[number]} cells on axis {number}. "
                    f"Pass {max(1, natural - axis.stride + 1)} to {natural + axis.stride - 1} in place of {size}.",
                )
            found.append(size)
        return resized(shape, axes, found)


def resized(shape: Shape, axes: Sequence[int], new_sizes: Sequence[int]) -> Shape:
    changed = dict(zip(axes, new_sizes, strict=True))
    return tuple(changed.get(number, size) for number, size in enumerate(shape))


def require_cells(shape: Shape, axes: Sequence[int]) -> None:
    for number in axes:
        if shape[number] == 0:
            raise SashError(f"axis {number} of the input, of shape {shape}, is empty. Pass at least one cell there.")


def shared_out(shape: Shape, axes: Sequence[int], outputs: Sequence[int | None]) -> dict[int, Windows]:
    """Adaptive windows."""
    require_cells(shape, axes)
    counts = [shape[number] if count is None else count for number, count in zip(axes, outputs, strict=True)]
    require_within_limits((), resized(shape, axes, counts))  # first, as `adaptive` visits every window
    return {number: adaptive(shape[number], count) for number, count in zip(axes, counts, strict=True)}


def adaptive_on(layout: DataFormat, output_size: object, least: int) -> Place:
    if layout.rank == 1:
        wholes("output_size", output_size, least)  # no framework takes None for the only axis
    outputs = spread("output_size", output_size, sizes("output_size", output_size, least), layout.rank)
    return lambda shape: shared_out(shape, layout.axes(shape), outputs)


def global_on(layout: DataFormat) -> Place:
    return adaptive_on(layout, 1, least=1)


def unpool_on(layout: DataFormat, kernel_size: object, stride: object, padding: object, output_size: object) -> Unpool:
    """The unpooling that PyTorch and Paddle share. `output_size` lists the pooled axes, or is a whole shape."""
    kernel = per_axis("kernel_size", kernel_size, layout.rank)
    steps = kernel if stride is None else per_axis("stride", stride, layout.rank)
    window = Window("kernel_size", kernel, steps, both_sides(per_axis("padding", padding, layout.rank, least=0)))
    requested = None
    if output_size is not None:
        if not isinstance(output_size, tuple) or len(output_size) not in (layout.rank, layout.rank + 2):
            complaint = f"is not a list of {layout.rank} or {layout.rank + 2} sizes. Pass x.shape[-{layout.rank}:]."
            raise refusal("output_size", output_size, complaint)
        requested = wholes("output_size", output_size[layout.pooled])

    def place(shape: Shape, _: Shape | None) -> tuple[tuple[int, ...], Shape]:
        axes = layout.axes(shape)
        return axes, window.unpooled(shape, axes, "output_size", requested)

    return Unpool(place)
