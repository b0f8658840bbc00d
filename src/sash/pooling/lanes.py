"""Moving states between the lanes of vectors."""

from collections.abc import Sequence

from sash.codegen.vectors import folded
from sash.jit.values import Index, Value, select
from sash.pooling.reducers import Reducer, State


def only(reducer: Reducer, state: State, wanted: Value | Index) -> State:
    """Empty the other lanes."""
    empty = reducer.empty(state[0].code, state[0].lanes)  # type: ignore[arg-type]
    return tuple(select(wanted, *parts) for parts in zip(state, empty, strict=True))


def fold(reducer: Reducer, states: Sequence[State]) -> State:
    """Lane i of the result combines all the lanes of states[i]. There are 2**n lanes, and no more states."""
    return folded(states, reducer.combine)[0]
