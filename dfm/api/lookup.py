"""Recognising the images of a single match among those of a store."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from dfm.api.naming_code import named_code
from dfm.data import images
from dfm.data.columns import cells_equal_to
from dfm.data.names import from_system
from dfm.errors import InputError
from dfm.methods.image_values import Role
from dfm.methods.stored import continue_method
from dfm.methods.users.code import Named, refer_to
from dfm.named_arrays import Arrays
from dfm.remote import as_path
from dfm.store.root import Store
from dfm.store.schema import AXES, Status
from dfm.sweep.code_checks import check_code, witnesses
from dfm.sweep.loading import ImageFile


class StoredImageLookup:
    def __init__(
        self,
        path: str | os.PathLike[str],
        name: str | None,
        named: Named | None,
        settings: Mapping[str, Any] | None,
    ) -> None:
        """`named` is the solver, if the user has named one."""
        solver = None if named is None else refer_to(named).name
        store = Store(path).require_faces()
        self.config, self.manifest = store.config(name or solver), store.manifest
        if solver not in (None, self.config.spec.solver):
            raise InputError(f"{self.config.name} is a config of another solver than {solver}")
        if self.config.spec.imported:
            raise InputError(f"{self.config.name} holds imported scores, and has no model")
        if not self.config.has_model:
            raise InputError(f"{self.config.name} has no model yet: resume the store")
        self._code = code = named_code([named] if named else [], settings, [self.config.spec])
        method = continue_method(
            self.config.name, self.config.spec, code, needed=("solver", "score")
        )
        self.method = method.load_states(self.config.model.states())
        self._first_digests = store.first_digests()

    def row_of_name(self, name: str | os.PathLike[str], role: Role) -> int | None:
        """The manifest's row for a label or a path. A file that has changed is refused."""
        labels, path = self.manifest.columns["path"], as_path(name)
        if not path.exists():
            named = cells_equal_to(labels, from_system(path.as_posix()))
            return self._choose(np.flatnonzero(named), role)
        files = [(row, self.manifest.file(row)) for row in range(len(labels))]
        rows = (n for n, f in files if f.name == path.name and f.resolve() == path.resolve())
        row, digest = self._choose(rows, role), images.file_digest(path)
        if row is None:
            return self._only(np.flatnonzero(self._first_digests == digest) if digest else [], role)
        if self._stored_digest(row) not in ("", digest):
            raise InputError(f"{labels[row]} changed since the store was made")
        return row

    def row_of_pixels(self, pixels: images.Grey, role: Role) -> int | None:
        digest = images.pixel_digest(pixels)
        found = [self.config.image_notes(axis, "pixels_sha256") == digest for axis in AXES]
        rows = [self.manifest.rows(axis)[same] for axis, same in zip(AXES, found, strict=True)]
        return self._only(np.concatenate(rows), role)

    def prepared(self, row: int, role: Role) -> Arrays | None:
        """A row's stored arrays, if it was prepared in this role."""
        index = np.flatnonzero(self.manifest.rows(role) == row)
        if len(index) and self.config.image_notes(role, "status")[index[0]] == Status.DONE:
            return self.config.images[role].load(index)
        return None

    def check_can_prepare(self) -> None:
        """Before today's code prepares an image that will meet the stored ones."""
        continue_method(self.config.name, self.config.spec, self._code)
        if self.method.programs:
            rows = witnesses(self.config, self.manifest).items()
            files = {
                label: ImageFile(self.manifest.entry(n), "", must_exist=True) for label, n in rows
            }
            check_code(self.method, self.config, files)

    def _stored_digest(self, row: int) -> str:
        for axis in AXES:
            for index in np.flatnonzero(self.manifest.rows(axis) == row):
                if self.config.image_notes(axis, "status")[index] == Status.DONE:
                    return str(self.config.image_notes(axis, "file_sha256")[index])
        return ""

    def _preferred(self, rows: Iterable[int], role: Role) -> list[int]:
        rows = list(rows)
        return [row for row in rows if row in self.manifest.rows(role)] or rows

    def _choose(self, rows: Iterable[int], role: Role) -> int | None:
        return next(iter(self._preferred(rows, role)), None)

    def _only(self, rows: Iterable[int], role: Role) -> int | None:
        """Like `_choose`, for rows with the same picture, which may show several faces."""
        rows = self._preferred(rows, role)
        entries = [self.manifest.entry(row) for row in rows]
        if len({(entry.box, entry.points) for entry in entries}) > 1:
            names = " and ".join(entry.label for entry in entries[:2])
            raise InputError(f"this picture is both {names}, framed differently: name one")
        return self._choose(rows, role)
