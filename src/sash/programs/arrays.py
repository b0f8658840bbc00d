"""Running a program on NumPy arrays: copying inputs that lie otherwise, and making or checking the outputs."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Generic

import numpy as np

from sash.problems import Array, Correlation, Problem
from sash.programs.factory import Built, program_for
from sash.runtime.layout import ArrayForm


class ArrayProgram(Generic[Built]):
    """A program with the forms of its arrays. Those may be replaced by others that describe the same memory."""

    __slots__ = ("_request", "inputs", "outputs", "program", "summable")

    def __init__(self, build: Callable[..., Built], problem: Problem, *arguments: Hashable) -> None:
        self._request, self.program = (build, problem, arguments), program_for(build, problem, *arguments)
        self.inputs, self.outputs = [*map(ArrayForm, self.program.inputs)], [*map(ArrayForm, self.program.outputs)]
        self.summable = 1  # So many of the first outputs can be added into. The rest are indices.

    def accumulating(self) -> Built:
        """The program that adds into the first output."""
        build, problem, arguments = self._request
        assert not isinstance(problem, Correlation)
        return program_for(build, replace(problem, epilogue=problem.epilogue._replace(accumulate=True)), *arguments)

    def run(self, *inputs: Array) -> list[Array]:
        outputs = [form.new() for form in self.outputs]
        self.program(*map(ArrayForm.adopt, self.inputs, inputs), *outputs)
        return outputs

    def result(self, x: Array, *others: Array) -> Array:
        """`run` in fewer steps, for a small call's sake. There is one output, and only `x` may need a copy."""
        y = self.outputs[0].new()
        self.program(self.inputs[0].adopt(x), *others, y)
        return y

    def run_into(self, inputs: Sequence[Array], given: Sequence[Array | None], accumulate: bool) -> list[Array]:
        """An output that a kernel cannot write, or that overlaps an input, goes through a temporary."""
        used, outputs = [*map(ArrayForm.adopt, self.inputs, inputs)], []
        for number, (form, array) in enumerate(zip(self.outputs, given, strict=True)):
            usable = array is not None and form.holds(array) and not any(np.may_share_memory(array, x) for x in used)
            usable = usable and not (accumulate and 0 < number < self.summable)
            outputs.append(array if array is not None and usable else form.new())
        (self.accumulating() if accumulate and outputs[0] is given[0] else self.program)(*used, *outputs)
        for number, (array, result) in enumerate(zip(given, outputs, strict=True)):
            if array is not None and array is not result:
                array[...] = array + result if accumulate and number < self.summable else result
                outputs[number] = array
        return outputs
