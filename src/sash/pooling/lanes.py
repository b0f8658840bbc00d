"""Moving states between the lanes of vectors."""

from collections.abc import Sequence

from sash.codegen.vectors import shuffled
from sash.jit.values import Index, Value, select
from sash.pooling.reducers import Reducer, State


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
