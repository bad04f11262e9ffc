"""Finding a user's class, and telling one version of it from another."""

import hashlib
import importlib
import inspect
import pickle
import sys
from annotationlib import Format
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any, NamedTuple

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


class Traits(NamedTuple):
    """What a worker must know of a class in order to run it in another process."""

    version: int
    time_limit: float | None
    pair_seconds: float | None


@dataclass(frozen=True)
class SentClass:
    """A class that cannot be imported, as from a notebook's cell.

    Only a process of its own may unpickle it. Where the class exists already, cloudpickle would
    replace its methods with copies, which no longer see the notebook's variables.
    """

    pickled: bytes = field(repr=False)
    traits: Traits
    original: type | None  # in the process that has defined it

    def __reduce__(self) -> tuple[Any, ...]:
        return SentClass, (self.pickled, self.traits, None)


@dataclass(frozen=True)
class CodeReference:
    """How another process gets a user's class. It is never stored."""

    name: str
    sent: SentClass | None = None
    declared: str = ""  # what the driver's import of it says, if a config was made from that

    def traits(self) -> Traits:
        return self.sent.traits if self.sent else self.load().traits

    def load(self) -> "UserClass":
        if self.sent is not None:
            return UserClass(self, self.sent.original or pickle.loads(self.sent.pickled))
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
        # Its annotations may name types that are imported only for a type checker.
        signature = inspect.signature(self.kind, annotation_format=Format.STRING)
        for key, parameter in signature.parameters.items():
            if not isinstance(parameter.default, bool | int | float | str):
                raise InputError(
                    f"{self.name}: setting {key!r} needs a number, text or truth as its default"
                )
            fields[key] = type(parameter.default), parameter.default
        return create_model("Arguments", __base__=Settings, **fields)

    @cached_property
    def traits(self) -> Traits:
        if self.reference.sent is not None:
            return self.reference.sent.traits
        return self.read_traits(lambda: Path(inspect.getfile(self.kind)).read_bytes())

    def read_traits(self, source: Callable[[], bytes]) -> Traits:
        """Without a version of its own, any change to its `source` counts as one of results."""
        version = getattr(self.kind, "version", None)
        if version is None:
            version = int(hashlib.sha256(source()).hexdigest()[:VERSION_DIGITS], 16)
        if not isinstance(version, int):
            raise InputError(f"{self.name}: `version` must be a whole number")
        return Traits(version, self.seconds("time_limit"), self.seconds("pair_seconds"))

    @property
    def declared(self) -> str:
        """What a config takes from the class, and not from its file."""
        defaults = {key: own.default for key, own in self.arguments_type.model_fields.items()}
        attributes = [getattr(self.kind, name, None) for name in ("version", "border")]
        numbers = [value if isinstance(value, int) else None for value in attributes]
        return repr((defaults, numbers, self.has("fit"), self.has("score")))

    @property
    def checked_reference(self) -> CodeReference:
        """With which another process notices that the file was edited after this one's import."""
        return replace(self.reference, declared=self.declared)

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
    except NameError as error:
        raise InputError(f"an annotation of {named.__name__} fails ({error}): quote it") from error
    if len(pickled) > MOST_PICKLED_BYTES:
        raise InputError(
            f"{named.__name__} and the variables that it uses take over "
            f"{MOST_PICKLED_BYTES // 10**6} MB: load large data in its constructor"
        )
    traits = UserClass(CodeReference(named.__name__), named).read_traits(lambda: fingerprint(named))
    return CodeReference(named.__name__, SentClass(pickled, traits, original=named))


def code_of(references: Iterable[CodeReference]) -> dict[str, CodeReference]:
    code: dict[str, CodeReference] = {}
    for reference in references:
        first = code.setdefault(reference.name, reference)
        if first.sent and reference.sent and first.sent.original is not reference.sent.original:
            raise InputError(f"two classes are both named {reference.name}: rename one")
    return code
