"""The entry point, and the exit status for each kind of error."""

import io
import sys

import typer

from dfm.cli import databases, landmarks, results, solvers, sweeps
from dfm.errors import DfmError, InputError

BAD_INPUT, OTHER_FAULT = 2, 1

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
    results.report,
    results.export,
    solvers.match,
    solvers.solvers,
    landmarks.landmarks,
    databases.protocols,
    databases.check,
):
    app.command()(command)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # batch jobs often have an ASCII locale
    try:
        app(prog_name="dfm")
    except Exception as error:
        from dfm.store.location import io_errors

        if not isinstance(error, io_errors(DfmError)):
            raise
        print("error:", " ".join(str(error).splitlines()), file=sys.stderr)
        sys.exit(BAD_INPUT if isinstance(error, InputError) else OTHER_FAULT)
