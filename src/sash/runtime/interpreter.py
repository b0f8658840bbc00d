"""The native loop that runs a program: one step after another, with a barrier between them."""

from typing import Generic, NamedTuple, TypeVar

from sash.jit.builder import Builder
from sash.jit.memory import Pointer
from sash.jit.types import I64, POINTER
from sash.jit.values import Value, minimum, select
from sash.runtime.dispatch import BUSY, WANTED, Launch, share_out

Word = TypeVar("Word", int, Value)

# In place of the number of a step, these say that the program ends, or that the fallback is not loaded yet.
END, UNLOADED = -1, -2

# A position in a program is a step's number, shifted up by so many bits, plus the number of one of its tasks.
TASK_BITS = 44

UNLIMITED = 2**60  # No program has so many cycles.


class StepRecord(NamedTuple, Generic[Word]):
    """A program's words are one such record for each step, and then the steps' arguments."""

    function: Word
    arguments: Word  # This counts words from the program's start.
    tasks: Word
    cycles_a_task: Word
    useful_threads: Word
    chunks_each: Word
    scratch_pitch: Word
    successor: Word
    fallback: Word  # This step comes next if the kernel returns a status other than 0.


def emit(code: Builder) -> None:
    """run(pool, program, threads, position, budget, scratch, operand table) goes on from a position in the program.

    It returns 0 at the end. If it first spends its budget of cycles, it returns the position to go on from. A budget
    of 0 has no limit. If step n needs a fallback that is not loaded, it returns -1 - n. A caller that finds the pool
    busy works alone.
    """
    with code.function("run", POINTER, POINTER, I64, I64, I64, POINTER, POINTER) as arguments:
        pool, program, scratch, operands = (Pointer(arguments[number], I64) for number in (0, 1, 5, 6))
        wanted, position, budget = (
            arguments[2],
            arguments[3],
            code.variable(select(arguments[4] > 0, arguments[4], UNLIMITED)),
        )
        threads = code.variable(1)
        with code.when(wanted > 1), code.when((pool + BUSY).swap_if(0, 1)):
            (pool + WANTED).store_atomic(wanted)
            threads.set(wanted)

        number, task = code.variable(position >> TASK_BITS), code.variable(position & (1 << TASK_BITS) - 1)
        running, outcome = code.variable(1), code.variable(0)
        with code.loop(0, running, 0):
            columns = len(StepRecord._fields)
            step = StepRecord(*((program + (number.get() * columns + column)).load() for column in range(columns)))
            team = minimum(step.useful_threads, threads.get())
            tasks = minimum((budget.get() // (step.cycles_a_task * team) + 1) * team, step.tasks - task.get())
            addresses = (pointer.as_integer() for pointer in (program + step.arguments, operands, scratch))
            launch = Launch(step.function, *addresses, step.scratch_pitch, task.get(), tasks, step.chunks_each)  # type: ignore[call-arg]
            status = code.variable(0)
            for is_shared in code.cases(team > 1):
                status.set(share_out(code, pool, launch, team) if is_shared else launch.call(code, 0, 0, tasks))
            budget.set(budget.get() - tasks * step.cycles_a_task)

            succeeded = status.get().equals(0)
            continues = succeeded & (task.get() + tasks < step.tasks)
            following = select(continues, number.get(), select(succeeded, step.successor, step.fallback))
            task.set(select(continues, task.get() + tasks, 0))
            ended = select(following.equals(UNLOADED), -1 - number.get(), 0)
            outcome.set(select(following < 0, ended, following << TASK_BITS | task.get()))
            number.set(following)
            running.set((following >= 0) & (budget.get() > 0))

        with code.when(threads.get() > 1):
            (pool + WANTED).store_atomic(0)
            (pool + BUSY).store_atomic(0)
        code.leave(outcome.get())
