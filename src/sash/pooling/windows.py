"""Reducing the cells under a window, for several vectors at once."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial, reduce
from operator import and_
from typing import Protocol

from sash.jit.builder import Builder
from sash.jit.values import Index, select
from sash.pooling.axes import MOST_UNROLLED, Tap, Taps
from sash.pooling.reducers import Reducer, State


class Readable(Protocol):
    code: Builder
    reducer: Reducer
    lanes: int
    in_order: bool  # whether later taps have larger keys

    def read(self, taps: Sequence[Tap], offsets: Sequence[Index]) -> list[list[State]]: ...


@contextmanager
def each_tap(code: Builder, axes: Sequence[Taps]) -> Iterator[Tap]:
    """One loop for each axis."""
    with ExitStack() as loops:
        tap = Tap()
        for taps in axes:
            tap = tap.then(taps.at(loops.enter_context(code.loop(0, taps.number))))
        yield tap


class RunningStates:
    """States that live across the turns of a loop."""

    def __init__(self, code: Builder, reducer: Reducer, initial: Sequence[State]) -> None:
        self._reducer = reducer
        self._variables = [[code.variable(part) for part in state] for state in initial]

    def get(self) -> list[State]:
        return [tuple(part.get() for part in state) for state in self._variables]

    def combine(self, states: Sequence[State], *, in_order: bool = False) -> None:
        for variables, old, new in zip(self._variables, self.get(), states, strict=False):
            for variable, part in zip(variables, self._reducer.combine(old, new, in_order=in_order), strict=True):
                variable.set(part)


class WindowTaps:
    """The taps of some axes: a loop for each of the first, then the rest as straight-line code."""

    def __init__(self, source: Readable, looped: Sequence[Taps], listed: Sequence[Tap] = (Tap(),)) -> None:
        self.source, self.looped, self.listed = source, looped, listed

    def reduce(self, offsets: Sequence[Index]) -> list[State]:
        """The state of the window at each offset."""
        source = self.source
        if not self.looped:
            return self._reduce_listed(Tap(), offsets)
        empty = source.reducer.empty(source.code, source.lanes)
        if source.in_order and len(empty) > 1:  # so that a first cell as bad as no cell still takes the index
            first = reduce(Tap.then, (taps.at(0) for taps in self.looped)).then(self.listed[0])
            occupied = reduce(and_, (taps.number > 0 for taps in self.looped))
            keyed = source.reducer.empty(source.code, source.lanes, first.key)
            empty = tuple(select(occupied, *parts) for parts in zip(keyed, empty, strict=True))
        accumulators = RunningStates(source.code, source.reducer, [empty] * len(offsets))
        self.reduce_into(accumulators, offsets, in_order=source.in_order)
        return accumulators.get()

    def reduce_into(self, accumulators: RunningStates, offsets: Sequence[Index], *, in_order: bool = False) -> None:
        with each_tap(self.source.code, self.looped) as outer:
            accumulators.combine(self._reduce_listed(outer, offsets), in_order=in_order)

    def _reduce_listed(self, outer: Tap, offsets: Sequence[Index]) -> list[State]:
        taps = [outer.then(tap) for tap in self.listed]
        combine = partial(self.source.reducer.combine, in_order=self.source.in_order)
        return [reduce(combine, states) for states in self.source.read(taps, offsets)]


def window_cases(source: Readable, axes: Sequence[Taps], most: int = MOST_UNROLLED) -> Iterator[WindowTaps]:
    """The caller's body is emitted for a window clear of the edges, with its last axes unrolled, and for any other."""
    looped, listed, regular = list(axes), [Tap()], []
    while looped and 0 < len(looped[-1].unrolled) * len(listed) <= most:
        taps = looped.pop()
        listed = [tap.then(inner) for tap in taps.unrolled for inner in listed]
        regular.append(taps.regular)
    for interior in source.code.cases(reduce(and_, regular) if regular else False):
        yield WindowTaps(source, looped, listed) if interior else WindowTaps(source, axes)
