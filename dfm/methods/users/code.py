"""Finding a user's class, and telling one version of it from another."""

import hashlib
import importlib
import inspect
import pickle
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

import cloudpickle
from pydantic import create_model

from dfm.errors import InputError
from dfm.methods.settings import Settings
from dfm.methods.users.fingerprint import fingerprint

GROUP = "dfm.solvers"
# A class that has no module travels with each task. Code alone takes a few kilobytes.
MOST_PICKLED_BYTES = 20 * 10**6
VERSION_DIGITS = 8  # hexadecimal, of a digest that stands in for a version

Named = str | type  # MODULE:CLASS or a registered name, or the class itself


@dataclass(frozen=True)
class CodeReference:
    """How another process gets a user's class. It is never stored."""

    name: str
    # Of a class that cannot be imported, as from a notebook's cell:
    pickled: bytes | None = field(default=None, repr=False)
    fingerprint: int | None = None

    def load(self) -> "UserClass":
        if self.pickled is not None:
            return UserClass(self, pickle.loads(self.pickled))
        module, _, attribute = installed().get(self.name, self.name).partition(":")
        if str(Path.cwd()) not in sys.path:
            sys.path.append(str(Path.cwd()))
        try:
            kind = getattr(importlib.import_module(module), attribute)
        except (ImportError, AttributeError, ValueError, TypeError, SyntaxError) as error:
            raise InputError(f"cannot load {self.name}: {error}") from error
        if not inspect.isclass(kind):
            raise InputError(f"{self.name} must be a class")
        return UserClass(self, kind)


Code = Mapping[str, CodeReference]  # the classes that the user has named for this run


@dataclass(frozen=True)
class UserClass:
    reference: CodeReference
    kind: type

    @property
    def name(self) -> str:
        return self.reference.name

    def has(self, method: str) -> bool:
        return callable(getattr(self.kind, method, None))

    @cached_property
    def arguments_type(self) -> type[Settings]:
        """Each argument of the constructor is a setting, of its default's type."""
        fields: dict[str, Any] = {}
        for key, parameter in inspect.signature(self.kind).parameters.items():
            if not isinstance(parameter.default, bool | int | float | str):
                raise InputError(
                    f"{self.name}: setting {key!r} needs a number, text or truth as its default"
                )
            fields[key] = type(parameter.default), parameter.default
        return create_model("Arguments", __base__=Settings, **fields)

    @cached_property
    def version(self) -> int:
        """Without one of its own, any edit counts as a change of results."""
        version = getattr(self.kind, "version", None)
        if version is None and self.reference.fingerprint is not None:
            return self.reference.fingerprint
        if version is None:
            return _as_version(Path(inspect.getfile(self.kind)).read_bytes())
        if not isinstance(version, int):
            raise InputError(f"{self.name}: `version` must be a whole number")
        return version

    def seconds(self, attribute: str) -> float | None:
        value = getattr(self.kind, attribute, None)
        if not (value is None or (isinstance(value, int | float) and value > 0)):
            raise InputError(f"{self.name}: `{attribute}` must be a number of seconds above 0")
        return value


def installed() -> dict[str, str]:
    """The `module:name` of each class that a package has registered."""
    return {entry.name: entry.value for entry in entry_points(group=GROUP)}


def is_users(named: Any) -> bool:
    return not isinstance(named, str) or ":" in named or named in installed()


def refer_to(named: Named) -> CodeReference:
    if isinstance(named, str):
        return CodeReference(named)
    if not inspect.isclass(named):
        raise InputError(
            f"give the class itself or its MODULE:CLASS, not {type(named).__name__} {named!r}; "
            "its constructor's arguments are settings"
        )
    module = sys.modules.get(named.__module__)
    has_file = named.__module__ != "__main__" and getattr(module, "__file__", None)
    if has_file and getattr(module, named.__qualname__, None) is named:
        return CodeReference(f"{named.__module__}:{named.__qualname__}")
    try:
        pickled = cloudpickle.dumps(named)
    except (pickle.PicklingError, TypeError) as error:
        raise InputError(
            f"{named.__name__} cannot be sent to workers ({error}): "
            "make what it uses in its constructor"
        ) from error
    if len(pickled) > MOST_PICKLED_BYTES:
        raise InputError(
            f"{named.__name__} and the variables that it uses take over "
            f"{MOST_PICKLED_BYTES // 10**6} MB: load large data in its constructor"
        )
    return CodeReference(named.__name__, pickled, _as_version(fingerprint(named)))


def code_of(references: Iterable[CodeReference]) -> dict[str, CodeReference]:
    code: dict[str, CodeReference] = {}
    for reference in references:
        if code.setdefault(reference.name, reference).fingerprint != reference.fingerprint:
            raise InputError(f"two classes are both named {reference.name}: rename one")
    return code


def _as_version(content: bytes) -> int:
    return int(hashlib.sha256(content).hexdigest()[:VERSION_DIGITS], 16)
