"""A pooling's gradient as (outer, axes..., inner). Its source is the output's gradient, and it writes the input's."""

from dataclasses import dataclass
from math import prod

from sash.codegen.epilogue import TypedEpilogue
from sash.codegen.parameters import RunTime
from sash.codegen.sizes import balanced
from sash.geometry.axes import Axis
from sash.jit.target import Target
from sash.pooling.backward.frame import CoveringWindows, GradientFrame, GradientReducer
from sash.pooling.frame import Pitches
from sash.pooling.tuning import task_bytes
from sash.pooling.view import Extents, overlap


@dataclass(frozen=True)
class GradientView(Extents):
    """The destination is dense. The source may be a section of a dense array, cut along the pooled axes."""

    reducer: GradientReducer
    epilogue: TypedEpilogue

    @property
    def sharing(self) -> int:
        """The most windows that hold one cell."""
        return prod(min(overlap(axis.windows), axis.windows.outputs) for axis in self.axes)

    def frame(self, inner: int, *, fixed_windows: bool = False, fixed_row: bool = False) -> GradientFrame:
        axes = []
        for number, axis in enumerate(self.axes, 1):
            is_dilated = isinstance(axis.windows, Axis) and axis.windows.dilation > 1
            fixed_size, fixed_window = (
                fixed_row and number == len(self.axes),
                is_dilated or (fixed_windows and not axis.is_whole),
            )
            axes.append(CoveringWindows(axis.for_kernel(fixed_size=fixed_size, fixed_window=fixed_window)))
        return GradientFrame(
            RunTime(self.outer), tuple(axes), inner, self.reducer, self.epilogue, Pitches(self.pitches_of(1))
        )

    def rows_of_a_task(self, target: Target) -> RunTime:
        row_bytes = self.axes[-1].windows.size * self.inner * self.reducer.result.bytes
        return RunTime(balanced(self.axes[-2].windows.size, task_bytes(target) // row_bytes))
