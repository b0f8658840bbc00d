"""Moving states between the lanes of vectors."""

from collections.abc import Sequence

from sash.jit.values import Index, Value, select
from sash.kernels.lanes import SEGMENT_BITS
from sash.kernels.pooling.reducers import Reducer, State


def shuffled(state: State, lanes: Sequence[int], other: State | None = None) -> State:
    return tuple(part.shuffle(lanes, second) for part, second in zip(state, other or state, strict=True))


def only(reducer: Reducer, state: State, wanted: Value | Index) -> State:
    """Empty the other lanes."""
    empty = reducer.empty(state[0].code, state[0].lanes)  # type: ignore[arg-type]
    return tuple(select(wanted, *parts) for parts in zip(state, empty, strict=True))


def fold(reducer: Reducer, states: Sequence[State]) -> State:
    """Lane i of the result combines all the lanes of states[i]. There are 2**n lanes, and no more states.

    Each step pairs the states and halves the lanes that each has, so a full set costs about one step a state.
    """
    lanes, distance = states[0][0].lanes, 1
    while distance < lanes:
        straight = [lane + lanes * bool(lane & distance) for lane in range(lanes)]
        crossed = [(lane ^ distance) + lanes * bool(lane & distance) for lane in range(lanes)]
        pairs = zip(states[::2], [*states[1::2], states[-1]], strict=False)
        states = [reducer.combine(shuffled(a, straight, b), shuffled(a, crossed, b)) for a, b in pairs]
        distance *= 2
    return states[0]


def phase(states: Sequence[State], remainder: int) -> tuple[State, list[int]]:
    """Of 2**n states laid end to end, every 2**n-th lane from `remainder`, and the shuffle that puts them in order.

    No step here crosses a segment. Every phase comes out in the same order, so combine them first and sort once.
    """
    lanes, stride = states[0][0].lanes, len(states)
    segment = min(lanes, max(stride, SEGMENT_BITS // states[0][0].type.bits))
    held = [list(range(number * lanes, (number + 1) * lanes)) for number in range(stride)]
    while len(states) > 1:
        picks = [
            side + start + lane
            for start in range(0, lanes, segment)
            for side in (0, lanes)
            for lane in range(remainder % 2, segment, 2)
        ]
        states = [shuffled(a, picks, b) for a, b in zip(states[::2], states[1::2], strict=True)]
        held = [[(a + b)[lane] for lane in picks] for a, b in zip(held[::2], held[1::2], strict=True)]
        remainder //= 2
    return states[0], sorted(range(lanes), key=held[0].__getitem__)
