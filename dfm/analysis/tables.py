"""A table of text cells as plain text, Markdown, LaTeX and HTML. Users' names stay text in each."""

import re
from dataclasses import dataclass

import pandas as pd

# pandas' own escaping misses < > |, which LaTeX prints as other signs, and [ and *, which it takes
# for an option of the row before.
LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}"}
LATEX |= {"*": "{*}", "\n": " "} | {special: f"\\{special}" for special in "&%$#_{}"}


@dataclass(frozen=True, eq=False)
class ReportTable:
    title: str
    cells: pd.DataFrame  # of text; its index is not shown

    def _lines(self) -> list[list[str]]:
        return [list(self.cells.columns), *self.cells.to_numpy().tolist()]

    def text(self) -> str:
        """Aligned on the left, which `DataFrame.to_string` does only for headings."""
        rows = [[printable(cell) for cell in row] for row in self._lines()]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ("  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in rows)
        return "\n".join([self.title, *lines])

    def markdown(self) -> str:
        """`DataFrame.to_markdown` needs another package, and escapes nothing."""
        headings, *body = ([markdown_text(cell) for cell in row] for row in self._lines())
        rule = ["---"] * len(headings)
        lines = (f"| {' | '.join(row)} |" for row in (headings, rule, *body))
        return "\n".join([markdown_text(self.title), "", *lines])

    def latex(self) -> str:
        styler = self.cells.style.hide(axis="index")
        styler.format(latex_text)
        styler.format_index(latex_text, axis="columns")
        # Plain rules, so that the table needs no booktabs.
        rules = ("toprule", "midrule", "bottomrule")
        styler.set_table_styles([{"selector": rule, "props": ":hline;"} for rule in rules])
        table = styler.to_latex(
            caption=latex_text(self.title),
            column_format="l" * len(self.cells.columns),
            position_float="centering",
        )
        return table.rstrip()

    def html(self) -> str:
        """Without the title."""
        return self.cells.to_html(index=False, escape=True, border=0, justify="left")


def printable(text: str) -> str:
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def markdown_text(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$#!]", r"\\\g<0>", printable(text))


def latex_text(text: object) -> str:
    return "".join(LATEX.get(c, c) for c in printable(str(text)))
