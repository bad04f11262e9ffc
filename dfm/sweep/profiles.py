"""A cluster profile: how to ask a batch scheduler for workers."""

import re
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError

from dfm.errors import InputError

PACKAGE = Path(__file__).parents[1]
# In a checkout the profiles lie beside the package; a wheel has them inside it.
SHIPPED = PACKAGE / "cluster" if (PACKAGE / "cluster").is_dir() else PACKAGE.parent / "cluster"


def plain(text: str) -> str:
    """dask-jobqueue writes these into job scripts without quoting them."""
    if not re.fullmatch(r"[\w@%+=:,./-]+", text):
        raise ValueError(f"{text!r} may hold only letters, digits and @%+=:,./_-")
    return text


def _one_line(text: str) -> str:
    if not text.isprintable():
        raise ValueError(f"{text!r} must be one line")
    return text


Plain = Annotated[str, AfterValidator(plain)]


class Profile(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    scheduler: Literal["slurm", "pbs", "sge", "lsf"]
    jobs: int = Field(ge=1, le=10_000)
    cores: int = Field(ge=1, le=1024)
    memory_gb: float = Field(gt=0, le=100_000)
    wall_minutes: int = Field(ge=1, le=10**6)
    retire_seconds: int = Field(300, ge=0)
    queue: Plain | None = None
    account: Plain | None = None
    interface: Plain | None = None
    shared_folder: str | None = None
    memory_resource: Plain = "mem_free"  # of SGE
    resources: list[Plain] = []  # of PBS
    directives: list[Annotated[str, AfterValidator(_one_line)]] = []
    prologue: list[str] = []

    @property
    def megabytes(self) -> int:
        return round(1000 * self.memory_gb)

    def contradictions(self) -> Iterator[str]:
        if 2 * self.retire_seconds > 60 * self.wall_minutes:
            yield "retire_seconds must be at most half the wall time"
        for key, scheduler in (("memory_resource", "sge"), ("resources", "pbs")):
            if key in self.model_fields_set and self.scheduler != scheduler:
                yield f"{key} is only for {scheduler}: use directives"
        for directive in self.directives:
            slots = re.search(r"-pe +\S+ +(\d+)(?!\S)", directive)
            if self.scheduler == "sge" and slots and int(slots[1]) != self.cores:
                yield f"{directive!r} asks for {slots[1]} slots, but cores is {self.cores}"
            gpus = re.match(r"-l +(ngpus=\d+)", directive)
            if self.scheduler == "pbs" and gpus:
                yield f'PBS refuses {directive!r} beside `select`: write resources = ["{gpus[1]}"]'


def read_profile(name: str) -> Profile:
    """A profile's file, or one that is shipped."""
    shipped = {path.stem: path for path in sorted(SHIPPED.glob("*.toml"))}
    path = shipped.get(name, Path(name).expanduser())
    if not path.is_file():
        raise InputError(
            f"cluster {name!r} is not a profile's file, an address like tls://host:8786, "
            f"or one of {', '.join(shipped)}"
        )
    try:
        profile = Profile(**tomllib.loads(path.read_text("utf-8-sig")))
    except ValidationError as error:
        fault = error.errors()[0]
        problem = fault["msg"]
        if fault["type"] == "extra_forbidden":
            problem = f"there is no such key; a profile has {', '.join(Profile.model_fields)}"
        raise InputError(f"{path}: {fault['loc'][0]}: {problem}") from error
    except ValueError as error:
        raise InputError(f"{path} is not TOML in UTF-8: {error}") from error
    for contradiction in profile.contradictions():
        raise InputError(f"{path}: {contradiction}")
    return profile
