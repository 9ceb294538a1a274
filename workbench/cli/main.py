"""The `workbench` command."""

import gc
import io
import sys
from typing import Any

import click

from workbench.cli.commands.watch import watch
from workbench.cli.output import INTERRUPTED, print_stderr, silence_stdout
from workbench.protocol.errors import InputError, WorkbenchError

_SETTINGS: dict[str, Any] = {"help_option_names": ["-h", "--help"], "max_content_width": 110}


def main() -> int:
    # A large fleet's state is millions of objects with no cycles, which the default thresholds would scan all day.
    gc.set_threshold(50_000, 20, 50)
    # The UI gives up the GIL at every system call, and would wait the default 5 ms each time to get it back.
    sys.setswitchinterval(0.0005)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    try:
        code = watch(prog_name="workbench", standalone_mode=False, **_SETTINGS)
        sys.stdout.flush()
    except WorkbenchError as error:
        print_stderr(f"workbench: {error}")
        return error.exit_code
    except click.ClickException as error:
        message = error.format_message()
        print_stderr(f"workbench: {message}{'.' * (message[-1] not in '.?')} See --help.")
        return InputError.exit_code
    except (KeyboardInterrupt, click.Abort):
        return INTERRUPTED
    except (BrokenPipeError, SystemExit):  # Click and Rich both turn a closed pipe into an exit.
        silence_stdout()
        return 0
    return code or 0
