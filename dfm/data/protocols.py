"""Protocol files: which images of a database play which part. docs/protocols.md has the format."""

import tomllib
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, ValidationError

from dfm.data.table import column_name
from dfm.errors import InputError

# A wheel has the files inside the package; a checkout has them beside it.
_PACKAGE = Path(__file__).parents[1]
FOLDER = (
    _PACKAGE / "protocols" if (_PACKAGE / "protocols").is_dir() else _PACKAGE.parent / "protocols"
)

Values = list[str | int] | str | int


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid")


class ImageSet(Strict):
    role: Literal["gallery", "probe", "train", "dev"]
    name: str | None = None  # a true-or-false column that marks the set's images
    where: dict[str, Values] = {}
    unless: dict[str, Values] = {}
    lists: list[str] = []  # endings of paths: the first file found names the set's images
    one_per: list[str] = []  # keep one image for each combination of these columns
    count: int | None = None  # of images
    subjects: int | None = None  # the fewest people, where no number of images is known


class Pairs(Strict):
    reader: str  # of the makers' lists, and of the images' names
    count: int | None = None


class Published(Strict):
    source: str
    solver: str
    metric: str
    by: str | None = None
    figures: dict[str, float]


class Protocol(Strict):
    name: str
    title: str
    reader: str | None = None
    pattern: str | None = None
    faces: bool = True  # false for other objects, whose crops must not be refused
    detect: bool = False
    impostors: str = ""  # the set that alone makes false claims, which are then of subjects
    by: str = ""  # the field that reports split the probes by, unless another is asked for
    groups: dict[str, str] = {}  # words, which `where` refers to as "@name"
    sets: list[ImageSet] = []
    pairs: Pairs | None = None  # in place of sets
    paper: dict[str, dict[str, Any]] = {}  # by solver: what `--preset paper` changes
    published: list[Published] = []  # of a user's own protocol; ours are in its experiments
    differences: list[str] = []


def shipped() -> dict[str, Path]:
    return {path.stem: path for path in sorted(FOLDER.glob("*.toml"), key=lambda path: path.stem)}


def read_protocol(path: Path) -> Protocol:
    content = read_toml(path)
    if (base := content.pop("extends", None)) is not None:
        if not isinstance(base, str) or base not in shipped():
            raise InputError(f"{path}: 'extends' must be one of {', '.join(shipped())}")
        inherited = read_protocol(shipped()[base]).model_dump()
        if isinstance(content.get("groups"), dict):
            content["groups"] = inherited["groups"] | content["groups"]
        content = inherited | content
    protocol = validated(Protocol, content, path)
    if protocol.pairs and protocol.sets:
        raise InputError(f"{path}: give sets or pairs, not both")
    if not protocol.pairs and len(protocol.sets) < 2:
        raise InputError(f"{path}: sets: it needs at least 2, a gallery and probes")
    if protocol.impostors and protocol.impostors not in [part.name for part in protocol.sets]:
        raise InputError(f"{path}: impostors: no set is named {protocol.impostors!r}")
    protocol.impostors = column_name(protocol.impostors)
    return protocol


def validated[Model: Strict](kind: type[Model], content: dict[str, Any], path: Path) -> Model:
    """It is named after its file."""
    try:
        return kind(**content | {"name": path.stem})
    except ValidationError as error:
        fault = error.errors()[0]
        place = ".".join(str(part + 1 if isinstance(part, int) else part) for part in fault["loc"])
        raise InputError(f"{path}: {place}: {fault['msg']}") from error


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read {path}: {error}") from error
