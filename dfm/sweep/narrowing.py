"""Configs that keep only some pairs of each probe: its exact best, or a cheaper config's."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from dfm.data.manifest import Manifest
from dfm.defaults import DEFAULT_SOLVER
from dfm.errors import InputError
from dfm.methods.configs import Config, config_name, parse_config
from dfm.methods.default_detector import DefaultDetector
from dfm.store.schema import Narrowing

Narrowed = tuple[Config, Narrowing | None]


@dataclass(frozen=True)
class PairSelection:
    """What the user asked for."""

    best: int | None = None
    shortlist: int | str | None = None
    shortlist_by: str | None = None

    def __post_init__(self) -> None:
        if self.best is not None and self.shortlist is not None:
            raise InputError("give only one of best and shortlist")
        if self.shortlist is None and self.shortlist_by is not None:
            raise InputError("shortlist-by needs a shortlist, such as 8%")
        if self.best is not None:
            _check_best(self.best)

    def apply(
        self,
        configs: Sequence[Config],
        manifest: Manifest,
        changes: Mapping[str, Any] | None,
        detector: DefaultDetector,
    ) -> list[Narrowed]:
        """The configs under their new names, after the one that makes their shortlist."""
        if manifest.pairs is not None and (self.best, self.shortlist) != (None, None):
            raise InputError("a list names its pairs itself: leave out best and shortlist")
        if self.best is not None:
            return [_keeping_best(config, self.best) for config in configs]
        if self.shortlist is None:
            return [(config, None) for config in configs]
        keep = self._length(len(manifest.rows("gallery")))
        name = (self.shortlist_by or DEFAULT_SOLVER).strip()
        cheap: Narrowed
        if found := re.fullmatch(r"(.+)[@,] *best *=([^,]*)", name):
            _check_best(found[2].strip())
            cheap = _keeping_best(parse_config(found[1], changes, detector), int(found[2]))
            if int(found[2]) < keep:
                raise InputError(f"{name} keeps too few pairs for a shortlist of {keep:,}")
        else:
            cheap = parse_config(name, changes, detector), None
        narrowing = Narrowing(keep=keep, by=cheap[0].name)
        suffix = f"shortlist={keep},by={cheap[0].name}"
        return [cheap, *((_renamed(config, suffix), narrowing) for config in configs)]

    def _length(self, gallery: int) -> int:
        found = re.fullmatch(r"([0-9]{1,9})|([0-9]{0,3}\.?[0-9]+) ?%", str(self.shortlist).strip())
        if found and found[1] and int(found[1]):
            return int(found[1])
        if found and found[2] and 0 < float(found[2]) <= 100:
            return max(1, round(gallery * float(found[2]) / 100))
        raise InputError(
            f"a shortlist is a number of gallery images, or a share like 8%, not {self.shortlist!r}"
        )


def _check_best(best: object) -> None:
    if not re.fullmatch(r"[1-9][0-9]{0,8}", str(best)):
        raise InputError(f"best must be a whole number from 1 on, not {best!r}")


def _keeping_best(config: Config, count: int) -> Narrowed:
    if not config.method.can_prune:
        raise InputError(
            "best needs embeddings or a pseudo-2D solver (none, p2dw, p2dw-fose), whose energy is "
            f"the score; for {config.name}, use a shortlist"
        )
    return _renamed(config, f"best={count}"), Narrowing(keep=count)


def _renamed(config: Config, suffix: str) -> Config:
    joined = f"{config.name}{',' if '@' in config.name else '@'}{suffix}"
    return replace(config, name=config_name(joined))
