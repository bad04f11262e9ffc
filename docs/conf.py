"""Sphinx's settings for the manual. `make docs` builds it."""

import dfm

project = "dfm"
release = dfm.__version__
extensions = [
    "myst_parser",
    "sphinx.ext.autodoc",
    "sphinx.ext.napoleon",
    "sphinx_copybutton",
    "sphinxcontrib.typer",
]
html_theme = "furo"
html_show_copyright = False
myst_heading_anchors = 3
default_role = "code"  # docstrings mark code with single backticks, as the pages do
autodoc_member_order = "bysource"
autodoc_typehints = "none"
add_module_names = False
copybutton_prompt_text = r">>> |\.\.\. "
copybutton_prompt_is_regexp = True
