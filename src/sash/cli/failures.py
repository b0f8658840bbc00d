"""Every failure of a command is one line on stderr and a non-zero exit."""

import sys
import warnings
from contextlib import suppress
from typing import Any, NoReturn

import click

from sash.cli.signals import ENDINGS, handling
from sash.errors import SashError


class OneLineGroup(click.Group):
    def main(self, *args: Any, **keywords: Any) -> NoReturn:
        try:
            with handling(_ended, *ENDINGS), warnings.catch_warnings():
                warnings.showwarning = lambda message, *_: tell(str(message))
                status = super().main(*args, **{**keywords, "standalone_mode": False})
        except click.exceptions.NoArgsIsHelpError as error:
            error.show()
            status = error.exit_code
        except click.UsageError as error:
            command = error.ctx.command_path if error.ctx else "sash"
            _fail(f"{error.format_message()} See '{command} --help'.", error.exit_code)
        except click.Abort:
            _fail("interrupted.", 130)
        except MemoryError as error:
            _fail(f"out of memory ({str(error) or 'no size given'}). Work on a smaller array.")
        except (SashError, OSError, click.ClickException) as error:
            _fail(str(error))
        sys.exit(status)


def tell(*messages: str) -> None:
    for message in messages:
        click.echo(f"sash: {' '.join(message.splitlines())}", err=True)


def _ended(number: int, _: object) -> NoReturn:
    """Unwind, which removes the drafts."""
    with suppress(OSError):  # After a hang-up there may be no terminal.
        tell("terminated.")
    sys.exit(128 + number)


def _fail(message: str, status: int = 1) -> NoReturn:
    tell(message)
    sys.exit(status)
