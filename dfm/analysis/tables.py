"""A table of text cells as plain text, Markdown and LaTeX. Users' names stay text in each."""

import re
from dataclasses import dataclass

LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}"}
LATEX |= {"*": "{*}", "\n": " "} | {special: f"\\{special}" for special in "&%$#_{}"}


@dataclass(frozen=True)
class ReportTable:
    title: str
    headings: list[str]
    rows: list[list[str]]

    def text(self) -> str:
        rows = [[printable(cell) for cell in row] for row in (self.headings, *self.rows)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
        return "\n".join([self.title, *lines])

    def markdown(self) -> str:
        rows = [map(markdown_text, self.headings), ["---"] * len(self.headings)]
        rows += [map(markdown_text, row) for row in self.rows]
        return "\n".join(
            [markdown_text(self.title), "", *(f"| {' | '.join(row)} |" for row in rows)]
        )

    def latex(self) -> str:
        head, *body = (
            " & ".join(map(latex_text, row)) + r" \\" for row in (self.headings, *self.rows)
        )
        return "\n".join(
            [
                rf"\begin{{table}}\centering\caption{{{latex_text(self.title)}}}",
                rf"\begin{{tabular}}{{{'l' * len(self.headings)}}}\hline",
                rf"{head} \hline",
                *body,
                r"\hline\end{tabular}\end{table}",
            ]
        )


def printable(text: str) -> str:
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def markdown_text(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$#!]", r"\\\g<0>", printable(text))


def latex_text(text: str) -> str:
    return "".join(LATEX.get(c, c) for c in printable(text))
