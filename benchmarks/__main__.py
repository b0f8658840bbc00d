"""sash's benchmarks. Each prints Markdown. Run them on a quiet machine."""

import argparse
import ctypes.util
import sys

from . import (
    accuracy,
    activations,
    awkward,
    chart,
    cold,
    convolution,
    epilogue,
    filters,
    imaging,
    large,
    memory,
    models,
    overhead,
    planning,
    pooling,
    precision,
    race,
    scaling,
    variants,
)


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is below 1")
    return int(text)


def add_race(commands, name: str, family) -> None:
    parser = commands.add_parser(name, help=family.__doc__)
    parser.add_argument("--train", action="store_true", help="time forward and backward, against PyTorch alone")
    parser.add_argument("--match", default="", help="only the workloads whose name contains this")
    parser.add_argument("--rounds", type=positive, default=3, help="processes a contender; the fastest counts")
    parser.add_argument("--onednn", metavar="PATH", default=ctypes.util.find_library("dnnl"), help="oneDNN's library")
    parser.set_defaults(run=lambda **options: race.run(family.WORKLOADS, family.CONTENDERS, **options))


def main() -> int | None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    commands = parser.add_subparsers(required=True)
    add_race(commands, "pooling", pooling)
    add_race(commands, "convolution", convolution)

    command = commands.add_parser("cold", help=cold.__doc__)
    command.add_argument("--images", type=positive, default=500, help="how many images, each of another size")
    command.add_argument("--windows", type=positive, nargs="+", default=[2, 3, 5, 7, 15, 31, 101, 1001])
    command.set_defaults(run=cold.run)

    command = commands.add_parser("models", help=models.__doc__)
    command.add_argument("--match", default="", help="only the models whose name contains this")
    command.set_defaults(run=models.run)

    command = commands.add_parser("large", help=large.__doc__)
    command.add_argument("--megabytes", type=positive, default=8000, help="the size of the array")
    command.add_argument("--folder", help="where to keep its files meanwhile; by default the temporary folder")
    command.set_defaults(run=large.run)

    for module in (
        precision,
        epilogue,
        awkward,
        planning,
        imaging,
        filters,
        variants,
        overhead,
        memory,
        activations,
        scaling,
        accuracy,
        chart,
    ):
        commands.add_parser(module.__name__.rpartition(".")[2], help=module.__doc__).set_defaults(run=module.run)

    options = vars(parser.parse_args())
    return options.pop("run")(**options)


if __name__ == "__main__":
    sys.exit(main())
