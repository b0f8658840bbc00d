"""Padding under which rounding down gives a node's windows, at every size that the node may meet."""

from dataclasses import dataclass, replace

from sash.onnx.drafts import END, Inapplicable, Int, NodeDraft
from sash.onnx.sites import NodeAxis, Site


def fixed_pads(site: Site) -> list[int]:
    """As ONNX lists them. There are none where SAME meets a symbolic size and a stride."""
    sides = [_fixed(alongs) for alongs in site.axes]
    if None in sides:
        raise Inapplicable
    return [side[end] for end in (0, 1) for side in sides if side]


def _fixed(alongs: list[NodeAxis]) -> tuple[int, int] | None:
    left = alongs[0].placed.left
    least = max(0, *(along.placed.end - along.placed.size for along in alongs))
    for right in (alongs[0].declared.right, least):
        if all(
            along.placed.left == left and replace(along.declared, left=left, right=right).outputs == along.outputs
            for along in alongs
        ):
            return left, right
    return None


@dataclass(frozen=True)
class Padded:
    """An input that needs no more padding."""

    name: str
    lefts: list[Int]
    added: list[int]  # cells on both sides together


def padded(draft: NodeDraft, x: str, value: float = -0.0) -> Padded:
    """Where the left padding depends on the size, it pads by the most and slices: Pad-2 takes no tensor."""
    before, after, added = [], [], []
    lefts: list[Int] = []
    cuts: dict[int, tuple[Int, Int]] = {}
    for entry, alongs in enumerate(draft.site.axes):
        if sides := _fixed(alongs):
            (most, right), left, total = sides, sides[0], sum(sides)
            lefts.append(left)
        else:
            stride, total = (
                alongs[0].placed.stride,
                alongs[0].placed.span - 1,
            )  # which gives ceil(size / stride) windows
            table = {along.placed.size % stride: along.placed.left for along in alongs}
            most, right = max(table.values()), total - min(table.values()) + 1
            remainder = draft.remainder(draft.size(entry), stride)
            lefts.append(draft.lookup([table[rest] for rest in range(stride)], remainder))
            cuts[entry + 2] = draft.minus(most, lefts[-1]), draft.minus(total - right, lefts[-1])
        before.append(most)
        after.append(right)
        added.append(total)
    return Padded(draft.slice(draft.pad(x, before, after, value), cuts), lefts, added)


def taps(draft: NodeDraft, x: str, axis: int, kernel: int, stride: int, dilation: int) -> list[str]:
    """For each tap, the cells that it reads along one axis of a padded input."""
    return [
        draft.slice(x, {axis: (tap * dilation, (tap + 1 - kernel) * dilation or END)}, stride) for tap in range(kernel)
    ]
