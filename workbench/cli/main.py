"""The `workbench` command."""

import errno
import gc
import io
import logging
import os
import sys
import warnings
from typing import Any

import click

from workbench.cli.commands.watch import watch
from workbench.cli.output import INTERRUPTED, output_error, print_stderr, silence_stdout
from workbench.protocol.errors import InputError, InputWarning, WorkbenchError
from workbench.protocol.logs import discard_logs

_SETTINGS: dict[str, Any] = {"help_option_names": ["-h", "--help"], "max_content_width": 110}
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def main() -> int:
    # A large fleet's state is millions of objects with no cycles, which the default thresholds would scan all day.
    gc.set_threshold(50_000, 20, 50)
    # Polars' allocator would keep freed memory, which adds a tenth to a large report's peak. A parent process that
    # imported polars has left its defaults in this variable.
    os.environ["_RJEM_MALLOC_CONF"] = "narenas:1,muzzy_decay_ms:0"
    # The UI gives up the GIL at every system call, and would wait the default 5 ms each time to get it back.
    sys.setswitchinterval(0.0005)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    discard_logs()
    _print_input_warnings()
    try:
        code = watch(prog_name="workbench", standalone_mode=False, **_SETTINGS)
        sys.stdout.flush()
    except WorkbenchError as error:
        print_stderr(f"workbench: {error}")
        return error.exit_code
    except click.ClickException as error:
        message = error.format_message()
        if not message.endswith((".", "?")):
            message += "."
        print_stderr(f"workbench: {message} See --help.")
        return InputError.exit_code
    except (KeyboardInterrupt, click.Abort):
        return INTERRUPTED
    except (BrokenPipeError, SystemExit):  # Click and Rich both turn a closed pipe into an exit.
        silence_stdout()
        return 0
    except Exception as error:
        if not isinstance(error, OSError) or error.errno not in _NO_ROOM:
            logging.getLogger(__name__).exception("Crashed")
            raise
        silence_stdout()
        print_stderr(f"workbench: {output_error(error)}")
        return InputError.exit_code
    finally:
        gc.freeze()  # Python would search a large state for cycles several times as it exits.
    return code or 0


def _print_input_warnings() -> None:
    show_others = warnings.showwarning

    def show(message: Warning | str, category: type[Warning], *where: Any, **more: Any) -> None:
        if issubclass(category, InputWarning):
            print_stderr(f"workbench: {message}")
        else:
            show_others(message, category, *where, **more)

    warnings.showwarning = show
    warnings.simplefilter("default", InputWarning)
