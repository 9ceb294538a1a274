"""The `workbench` command."""

import gc
import io
import sys

import typer

from workbench.cli.attending import INTERRUPTED
from workbench.cli.commands.compare import compare
from workbench.cli.commands.demo import demo
from workbench.cli.commands.doctor import doctor
from workbench.cli.commands.importing import import_
from workbench.cli.commands.predict import predict
from workbench.cli.commands.replay import replay
from workbench.cli.commands.report import report
from workbench.cli.commands.run import run
from workbench.cli.commands.suite import suite
from workbench.cli.commands.watch import watch
from workbench.cli.output import say, silence_stdout
from workbench.protocol.errors import InputError, WorkbenchError

app = typer.Typer(
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
app.callback(invoke_without_command=True)(watch)
for command in (run, replay, report, compare, import_, predict, suite, demo, doctor):
    app.command(command.__name__.rstrip("_"))(command)


def main() -> int:
    # A large fleet's state is millions of objects with no cycles, which the default thresholds would scan all day.
    gc.set_threshold(50_000, 20, 50)
    # The UI gives up the GIL at every system call, and would wait the default 5 ms each time to get it back.
    sys.setswitchinterval(0.0005)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    try:
        code = app(prog_name="workbench", standalone_mode=False)
        sys.stdout.flush()
    except WorkbenchError as error:
        say(f"workbench: {error}")
        return error.exit_code
    except typer.TyperException as error:
        say(f"workbench: {error.format_message().rstrip('.')}. See --help.")
        return InputError.exit_code
    except (KeyboardInterrupt, typer.Abort):
        return INTERRUPTED
    except (BrokenPipeError, SystemExit):  # Typer and Rich both turn a closed pipe into an exit.
        silence_stdout()
        return 0
    return code or 0
