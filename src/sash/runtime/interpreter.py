"""The native loop that runs a program: one step after another, with a barrier between them."""

from typing import Generic, NamedTuple, TypeVar

from sash.jit.builder import Builder
from sash.jit.memory import Pointer
from sash.jit.types import I32, I64, POINTER
from sash.jit.values import Value, as_value, minimum, select
from sash.runtime.dispatch import BUSY, PARALLEL, TEAM, THREAD_NUMBER, WANTED, Launch, share_out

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


# These are a pool, a program, threads, a position, a budget, scratch and an operand table.
RUN_ARGUMENTS = POINTER, POINTER, I64, I64, I64, POINTER, POINTER
_OUTCOME = len(RUN_ARGUMENTS)  # An OpenMP team is given the arguments as words, and this one follows them.


def emit(code: Builder) -> None:
    _emit_run(code)
    _emit_join(code)
    _emit_steps(code)


def _emit_run(code: Builder) -> None:
    """run(pool, program, threads, position, budget, scratch, operand table) goes on from a position in the program.

    It returns 0 at the end. If it first spends its budget of cycles, it returns the position to go on from. A budget
    of 0 has no limit. If step n needs a fallback that is not loaded, it returns -1 - n. A caller that finds the pool
    busy works alone.
    """
    with code.function("run", *RUN_ARGUMENTS) as (address, program, wanted, *rest):
        pool, words = Pointer(address, I64), code.stack(_OUTCOME + 1)
        with code.when(wanted > 1), code.when((pool + BUSY).swap_if(0, 1)):
            (pool + WANTED).store_atomic(wanted)
            for is_borrowed in code.cases((pool + PARALLEL).load() > 0):
                if is_borrowed:
                    for number, value in enumerate((address, program, wanted, *rest)):
                        (words + number).of(value.type).store(value)
                    team = (pool + TEAM).load().to(I32), as_value(code, 0, I32)
                    code.call(
                        None, (pool + PARALLEL).of(POINTER).load(), Value(code, POINTER, "@join"), words.address, *team
                    )
                else:
                    (words + _OUTCOME).store(code.call(I64, "steps", address, program, wanted, *rest))
                    (pool + WANTED).store_atomic(0)
            (pool + BUSY).store_atomic(0)
            code.leave((words + _OUTCOME).load())
        code.leave(code.call(I64, "steps", address, program, as_value(code, 1), *rest))


def _emit_join(code: Builder) -> None:
    """Each thread of an OpenMP team calls join(words). Starting a team takes microseconds, so one runs all steps."""
    with code.function("join", POINTER) as (address,):
        words = Pointer(address, I64)
        arguments = [(words + number).of(type).load() for number, type in enumerate(RUN_ARGUMENTS)]
        pool = Pointer(arguments[0], I64)
        thread = code.call(I32, (pool + THREAD_NUMBER).of(POINTER).load()).to(I64)
        for is_caller in code.cases(thread < 1):
            if is_caller:
                (words + _OUTCOME).store(code.call(I64, "steps", *arguments))
                (pool + WANTED).store_atomic(0)
            else:
                code.call(I64, "work", pool.address, thread, as_value(code, 2))


def _emit_steps(code: Builder) -> None:
    """This is `run` for a caller that has its threads."""
    with code.function("steps", *RUN_ARGUMENTS) as arguments:
        pool, program, scratch, operands = (Pointer(arguments[number], I64) for number in (0, 1, 5, 6))
        threads, position, limit = arguments[2:5]
        budget = code.variable(select(limit > 0, limit, UNLIMITED))
        number, task = code.variable(position >> TASK_BITS), code.variable(position & (1 << TASK_BITS) - 1)
        running, outcome = code.variable(1), code.variable(0)
        with code.loop(0, running, 0):
            columns = len(StepRecord._fields)
            step = StepRecord(*((program + (number.get() * columns + column)).load() for column in range(columns)))
            team = minimum(step.useful_threads, threads)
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
        code.leave(outcome.get())
