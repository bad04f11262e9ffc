"""Finding a manifest's images by the names that another file gives them."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from dfm.data.names import composed, find_file, from_system
from dfm.data.scan import without_suffixes
from dfm.errors import InputError
from dfm.remote import as_path

Parts = tuple[str, ...]

_ABSOLUTE = re.compile(r"([A-Za-z]:)?[\\/]")


class AmbiguousNameError(InputError):
    """Its message goes on from the name."""


class PathIndex:
    """Its methods give places among the labels: several only where a label is listed again."""

    def __init__(self, labels: Sequence[str], folder: Path) -> None:
        self._labels, self._folder = labels, as_path(from_system(str(folder)))

    def named(self, name: str) -> list[int]:
        """By a label itself, or else by an ending."""
        return self._labelled(name) or self.ending_in(name)

    def is_label(self, name: str) -> bool:
        return bool(self._labelled(name))

    def _labelled(self, name: str) -> list[int]:
        """The name may have the `'` that keeps it text in a spreadsheet."""
        text = composed(name).replace("\\", "/")
        return self._by_label.get(text) or self._by_label.get(text.removeprefix("'"), [])

    def ending_in(self, name: str) -> list[int]:
        """Any whole ending of a path finds it, whatever format the image was converted to."""
        labels = self._labels
        places = self._by_ending.get(parts_of(name), [])
        if not places and _ABSOLUTE.match(name) and not find_file(self._folder, name).exists():
            # From another machine, where the images lay in another folder.
            whole = self._by_whole_label
            places = next((whole[ending] for ending in endings(name) if ending in whole), [])
        if len({parts_of(labels[n]) for n in places}) == 1:  # pictures that share a stem
            suffix = Path(name).suffix.lower()
            places = [n for n in places if labels[n].lower().endswith(suffix)] or places
        if len(files := {labels[n] for n in places}) > 1:
            raise AmbiguousNameError(f"fits both {' and '.join(sorted(files)[:2])}")
        return places

    @cached_property
    def _by_label(self) -> dict[str, list[int]]:
        found = defaultdict(list)
        for place, label in enumerate(self._labels):
            found[composed(label)].append(place)
        return found

    @cached_property
    def _by_whole_label(self) -> dict[Parts, list[int]]:
        found = defaultdict(list)
        for place, label in enumerate(self._labels):
            found[parts_of(label)].append(place)
        return found

    @cached_property
    def _by_ending(self) -> dict[Parts, list[int]]:
        found = defaultdict(list)
        for place, label in enumerate(self._labels):
            for ending in endings(posixpath.join(str(self._folder), label)):
                found[ending].append(place)
        return found


def endings(path: str) -> list[Parts]:
    parts = parts_of(path)
    return [parts[start:] for start in range(len(parts))]


def parts_of(path: str) -> Parts:
    bare = without_suffixes(composed(path).replace("\\", "/"))
    return tuple(part for part in bare.split("/") if part not in ("", "."))
