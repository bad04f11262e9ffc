"""A table of text cells as plain text, Markdown, LaTeX and HTML. Users' names stay text in each."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from html import escape
from typing import Any, cast

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from dfm.errors import InputError

# pandas' own escaping misses < > |, which LaTeX prints as other signs, and [ and *, which it takes
# for an option of the row before.
LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}"}
LATEX |= {"*": "{*}", "\n": " "} | {special: f"\\{special}" for special in "&%$#_{}"}
WRAPPED = r"p{0.5\linewidth}"
MOST_UNWRAPPED = 50  # letters: a longer cell takes most of a page's width


@dataclass(frozen=True, eq=False)
class ReportTable:
    title: str
    cells: pd.DataFrame  # of text; its index is not shown
    bold: NDArray[np.bool_] | None = None  # of each cell
    left_columns: int | None = None  # the others are aligned on the right

    def _lines(self, text: Callable[[str], str], bold: str) -> list[list[str]]:
        """The headings and the rows. `bold` is a format."""
        cells = self.cells.map(text).to_numpy(object, copy=True)
        if self.bold is not None:
            cells[self.bold] = list(map(bold.format, cells[self.bold]))
        return [list(map(text, self.cells.columns)), *cells.tolist()]

    def _styled(self, text: Callable[[str], str], bold: str) -> Any:
        headings, *rows = self._lines(text, bold)
        styler = pd.DataFrame(rows, columns=range(len(headings))).style.hide(axis="index")
        return styler.format_index(lambda place: headings[cast(int, place)], axis="columns")

    def _alignments(self) -> str:
        count = len(self.cells.columns)
        return ("l" * (count if self.left_columns is None else self.left_columns)).ljust(count, "r")

    def _latex_columns(self) -> str:
        """A column of long texts wraps, since it would run off the page."""
        longest = (max(map(len, column), default=0) for column in self.cells.to_numpy().T)
        columns = zip(self._alignments(), longest, strict=True)
        return "".join(WRAPPED if length > MOST_UNWRAPPED else side for side, length in columns)

    def text(self) -> str:
        """Aligned on the left, which `DataFrame.to_string` does only for headings."""
        rows = self._lines(printable, "{}*")
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ("  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in rows)
        return "\n".join([printable(self.title), *lines])

    def markdown(self) -> str:
        """`DataFrame.to_markdown` needs another package, and escapes nothing."""
        headings, *body = self._lines(markdown_text, "**{}**")
        rule = ["---" if side == "l" else "--:" for side in self._alignments()]
        lines = (f"| {' | '.join(row)} |" for row in (headings, rule, *body))
        return "\n".join([markdown_text(self.title), "", *lines])

    def latex(self, label: str | None = None, *, wide: bool = False) -> str:
        if label is not None and not re.fullmatch(r"[\w:./-]+", label):
            raise InputError(
                f"a LaTeX label holds only letters, digits and :./_-, unlike {label!r}"
            )
        styler = self._styled(_latex_cell, r"\textbf{{{}}}")
        # Plain rules, so that the table needs no booktabs.
        rules = ("toprule", "midrule", "bottomrule")
        styler.set_table_styles([{"selector": rule, "props": ":hline;"} for rule in rules])
        table = styler.to_latex(
            caption=latex_text(self.title),
            label=label,
            column_format=self._latex_columns(),
            environment="table*" if wide else "table",
            position_float="centering",
        )
        return str(table).rstrip()

    def html(self, *, with_title: bool = False) -> str:
        headings, *rows = self._lines(escape, "<b>{}</b>")
        with pd.option_context("display.max_colwidth", None):
            table = pd.DataFrame(rows, columns=headings).to_html(
                index=False, escape=False, border=0, justify="left"
            )
        return f"<p>{escape(self.title)}</p>{table}" if with_title else table


class Printed(ABC):
    """Some tables, and the notes that go with them."""

    @abstractmethod
    def tables(self) -> list[ReportTable]: ...

    @abstractmethod
    def notes(self) -> list[str]: ...

    def text(self) -> str:
        """The tables and their notes, as plain text.

        Examples
        --------
        >>> "p2dw-fose" in ds.dfm.report().text()
        True
        """
        return self._joined(ReportTable.text, printable)

    def markdown(self) -> str:
        """The tables and their notes, as Markdown.

        Examples
        --------
        >>> "p2dw-fose" in ds.dfm.report().markdown()
        True
        """
        return self._joined(ReportTable.markdown, markdown_text)

    def latex(self) -> str:
        """The tables and their notes, as LaTeX.

        Examples
        --------
        >>> "p2dw-fose" in ds.dfm.report().latex()
        True
        """
        return self._joined(ReportTable.latex, latex_text)

    def _joined(self, table: Callable[[ReportTable], str], note: Callable[[str], str]) -> str:
        return "\n\n".join([*map(table, self.tables()), *map(note, self.notes())])


def printable(text: str) -> str:
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def markdown_text(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$#!]", r"\\\g<0>", printable(text))


def _latex_cell(text: str) -> str:
    """A config's name has no spaces at which to wrap."""
    escaped = latex_text(text)
    return escaped.replace(",", r",\allowbreak{}") if len(text) > MOST_UNWRAPPED else escaped


def latex_text(text: object) -> str:
    escaped = "".join(LATEX.get(c, c) for c in printable(str(text)))
    return re.sub(r"-(?=-)", "-{}", escaped)  # or two hyphens would become a dash
