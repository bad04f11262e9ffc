"""One stage as a user names it, built-in or their own, and the check of its settings."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError
from pydantic.fields import FieldInfo

from dfm.errors import InputError
from dfm.methods.catalogue import CATALOGUE, Listing, offered
from dfm.methods.settings import Settings
from dfm.methods.spec import StageName, StageSpec
from dfm.methods.users.adapters import adapter_for, check_plays, user_spec
from dfm.methods.users.code import Named, UserClass, is_users, refer_to


def validated[Validated: Settings](
    kind: type[Validated], values: Mapping[str, Any], owner: str
) -> Validated:
    """`values` may have other keys too. `owner` names the method, for the message."""
    own = {key: value for key, value in values.items() if key in kind.model_fields}
    try:
        return kind(**own)
    except ValidationError as error:
        faults = error.errors()
        key = str(faults[0]["loc"][0])
        reasons = " or ".join(fault["msg"] for fault in faults if fault["loc"][0] == key)
        raise InputError(f"setting {key}={own[key]!r} of {owner}: {reasons}") from error


@dataclass(frozen=True)
class Choice:
    name: str
    listing: Listing
    user: UserClass | None = None
    is_matcher: bool = False

    @classmethod
    def builtin(cls, stage: StageName, name: str) -> "Choice":
        return cls(name, CATALOGUE[stage][name])

    @classmethod
    def of_user(cls, stage: StageName, user: UserClass, *, is_matcher: bool = False) -> "Choice":
        if not is_matcher:
            check_plays(user, stage)
        listing = Listing(adapter_for(stage, is_matcher=is_matcher))
        return cls(user.name, listing, user, is_matcher)

    @classmethod
    def named(cls, stage: StageName, named: Named) -> "Choice":
        """Only for what the user gave: it may import their code."""
        if isinstance(named, str) and named in offered(stage):
            return cls.builtin(stage, named)
        if not is_users(named):
            names = ", ".join(offered(stage))
            raise InputError(
                f"no {stage} {named!r}; there are {names}, and MODULE:CLASS for your own"
            )
        return cls.of_user(stage, refer_to(named).load())

    @property
    def arguments(self) -> dict[str, FieldInfo]:
        """The settings that a user's constructor takes."""
        return dict(self.user.arguments_type.model_fields) if self.user else {}

    @property
    def fields(self) -> dict[str, FieldInfo]:
        own = self.listing.kind.settings_type.model_fields
        return {key: own[key] for key in self.listing.keys} | self.arguments

    def spec(self, preset: Mapping[str, Any], given: Mapping[str, Any], owner: str) -> StageSpec:
        """A preset never reaches a user's constructor. If that has a key of dfm's, both get it."""
        arguments = dict(validated(self.user.arguments_type, given, owner)) if self.user else {}
        kind, values = self.listing.kind, {**preset, **given, **arguments, **self.listing.fixed}
        return StageSpec(
            name=self.name,
            version=self.user.traits.version if self.user else kind.version,
            settings=validated(kind.settings_type, values, owner).model_dump(mode="json"),
            user=self.user and user_spec(self.user, arguments, is_matcher=self.is_matcher),
        )
