"""Where the cells of a view lie, given where those of its source do."""

from sash.geometry.axes import Shape
from sash.graph.nodes import Broadcast, Node, Permute, Slice
from sash.runtime.layout import Layout
from sash.runtime.steps import Operand


def view_of(node: Node, source: Operand) -> Operand | None:
    """None says that a reshape needs a copy."""
    shape, dtype, pitches = source.layout
    match node.operator:
        case Permute(axes):
            return source.viewed(source.layout.transposed(axes))
        case Broadcast():
            own = [pitch * (size > 1) for pitch, size in zip(pitches, shape, strict=True)]
            return source.viewed(Layout(node.shape, dtype, tuple(own)))
        case Slice(cells):
            own = [pitch * axis.step for pitch, axis in zip(pitches, cells, strict=True)]
            return source.section(cells).viewed(Layout(node.shape, dtype, tuple(own)))
    return reshaped(source, node.shape)


def reshaped(source: Operand, shape: Shape) -> Operand | None:
    """Each new axis must lie within one run of old axes that are evenly spaced."""
    runs: list[list[int]] = []
    for size, pitch in zip(source.layout.shape, source.layout.pitches, strict=True):
        if size > 1 and runs and runs[-1][1] == size * pitch:
            runs[-1] = [runs[-1][0] * size, pitch]
        elif size > 1:
            runs.append([size, pitch])
    pitches, left, pitch = [], 1, 1
    for size in reversed(shape):
        if left == 1 and size > 1:
            left, pitch = runs.pop()
        if left % size:
            return None
        pitches.append(pitch)
        left, pitch = left // size, pitch * size
    return source.viewed(Layout(shape, source.layout.dtype, tuple(reversed(pitches))))


def fastest_axis(layout: Layout) -> int | None:
    """The axis whose cells are adjacent, if there is one."""
    return next((axis for axis, size in enumerate(layout.shape) if size > 1 and layout.pitches[axis] == 1), None)


def is_same_place(a: Operand, b: Operand) -> bool:
    """The two have one shape."""
    return a.memory == b.memory and a.offset == b.offset and a.layout.has_pitches(b.layout.pitches)
