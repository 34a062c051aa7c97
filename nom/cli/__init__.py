"""The `nom` command. Each subcommand imports what it needs when it runs, so that help comes at once."""

from __future__ import annotations

import io
import sys

import typer

from nom.cli import check, convert, diff, extract, optimize, passes, run, show, train
from nom.cli.output import printable
from nom.errors import NomError

app = typer.Typer(
    help="Rewrite neural-network graphs, and export them for onert and LiteRT.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for _command in (
    optimize.optimize,
    convert.convert,
    check.check,
    show.show,
    diff.diff,
    extract.extract,
    run.run,
    train.train,
    passes.passes,
):
    app.command()(_command)


def main() -> None:
    """Status 0 is success, 1 a failed verification or a found difference, and 2 an input that nom refuses."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # a model's names may not fit the terminal's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="nom")
    except (NomError, OSError) as error:  # the latter from a plug-in's importer or exporter
        print(f"nom: {printable(error)}", file=sys.stderr)
        sys.exit(2)
    except MemoryError:
        print("nom: there is not enough memory for this model", file=sys.stderr)
        sys.exit(2)
