"""The entry point, and the exit status for each kind of error."""

import atexit
import gc
import io
import sys
from collections import Counter
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from dfm import __version__
from dfm.cli import databases, experiments, landmarks, results, solvers, sweeps
from dfm.errors import DfmError, InputError, UserCodeError

BAD_INPUT, OTHER_FAULT = 2, 1


class StrictCommand(TyperCommand):
    """Click lets the last of a repeated option win, and drops the others without a word."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _, _, given = self.make_parser(ctx).parse_args(args=list(args))
        for option, count in Counter(given).items():
            if count > 1 and not (option.multiple or getattr(option, "is_flag", False)):
                raise InputError(f"{option.opts[0]} is given {count} times, and takes one value")
        return super().parse_args(ctx, args)


OBJECTS_BETWEEN_COLLECTIONS = 100_000

app = typer.Typer(
    help="Dense deformable face matching on large galleries.",
    epilog="Exit status: 0 done, 2 bad input, 3 some images failed, 130 interrupted, 1 otherwise.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    sweeps.demo,
    sweeps.run,
    sweeps.resume,
    sweeps.status,
    sweeps.verify,
    experiments.reproduce,
    results.report,
    results.export,
    solvers.match,
    solvers.solvers,
    landmarks.landmarks,
    databases.protocols,
    databases.check,
):
    app.command(cls=StrictCommand)(command)
app.command("import", cls=StrictCommand)(results.import_scores)


def _print_version(asked: bool) -> None:
    if asked:
        print("dfm", __version__)
        raise typer.Exit


@app.callback()
def _before_any_command(
    version: Annotated[
        bool,
        typer.Option(
            "--version", help="Print the version.", callback=_print_version, is_eager=True
        ),
    ] = False,
) -> None:
    pass


def main() -> None:
    # Manifests and metadata are many small objects without cycles. Searching those for garbage
    # took half the time of a resume with nothing to do.
    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # batch jobs often have an ASCII locale
    try:
        app(prog_name="dfm")
    except Exception as error:
        from dfm.remote import io_errors

        if not isinstance(error, io_errors(DfmError)):
            raise
        message = str(error)
        if not isinstance(error, UserCodeError):  # whose traceback its author needs
            message = " ".join(message.splitlines())
        print("error:", message, file=sys.stderr)
        sys.exit(BAD_INPUT if isinstance(error, InputError) else OTHER_FAULT)
