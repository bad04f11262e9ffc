"""Sphinx's settings for the manual. `make docs` builds it."""

import typer
from sphinx.application import Sphinx
from typer.testing import CliRunner

import dfm
from dfm.cli.main import app

project = "dfm"
release = dfm.__version__
extensions = [
    "myst_parser",
    "sphinx.ext.autodoc",
    "sphinx.ext.napoleon",
    "sphinx_copybutton",
]
html_theme = "furo"
html_show_copyright = False
myst_heading_anchors = 3
default_role = "code"  # docstrings mark code with single backticks, as the pages do
autodoc_member_order = "bysource"
autodoc_typehints = "none"
add_module_names = False
napoleon_use_param = False  # it would repeat the text of parameters that are explained together
napoleon_use_rtype = False
smartquotes = False  # quotes are often Python's
copybutton_prompt_text = r">>> |\.\.\. "
copybutton_prompt_is_regexp = True


def add_help_texts(_: Sphinx, page: str, source: list[str]) -> None:
    """Sphinx's extensions for Typer need its Rich markup, which dfm turns off."""
    if page != "commands":
        return
    names = typer.main.get_command(app).commands
    for words in [[], *([name] for name in names)]:
        found = CliRunner().invoke(app, [*words, "--help"], prog_name="dfm", catch_exceptions=False)
        source[0] += f"\n## {' '.join(['dfm', *words])}\n\n```text\n{found.output}```\n"


def setup(sphinx: Sphinx) -> None:
    sphinx.connect("source-read", add_help_texts)
