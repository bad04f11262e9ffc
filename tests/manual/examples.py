"""The blocks of code in the manual's pages."""

import re
import shlex
from typing import NamedTuple

from support import ROOT

DOCS = ROOT / "docs"
FENCE = re.compile(r"^```(\S*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)


class Block(NamedTuple):
    language: str
    code: str
    file: str | None  # that the paragraph before tells the reader to save it as


def blocks(page):
    text = page.read_text()
    for found in FENCE.finditer(text):
        paragraph = text[: found.start()].rstrip().rpartition("\n\n")[2]
        saved = re.search(r"[Ss]ave this as `(.+?)`:$", paragraph)
        yield Block(found[1], found[2], saved and saved[1])


def command_lines(code):
    """Each line of a shell block, and its words."""
    for line in code.replace("\\\n", "").splitlines():
        yield line, shlex.split(line, comments=True)
