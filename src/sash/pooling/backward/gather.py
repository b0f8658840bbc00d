"""The gather strategy: each cell sums what the windows that cover it hand down, with the channels in the lanes.

It takes any geometry, and its loop nest is that of the forward direct strategy.
"""

from sash.jit.target import Target
from sash.pooling.backward.view import GradientView
from sash.pooling.strategies.direct import Direct, schedule_over
from sash.pooling.tuning import lanes_of


def pays(view: GradientView, target: Target) -> bool:
    """For a maximum, each cell asks every window over it, so those must be few."""
    return (view.reducer.winner is None or view.sharing <= 27) and view.inner >= lanes_of(view.reducer, target)


def schedule(view: GradientView, target: Target) -> Direct:
    return schedule_over(view.frame(view.inner), [axis.windows.size for axis in view.axes], view.sharing, target)
