"""From a recipe, the stages that a user names and flat settings, to a method's spec."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from pydantic.fields import FieldInfo

from dfm.errors import InputError
from dfm.methods.choices import Choice, validated
from dfm.methods.contracts import PairStage
from dfm.methods.recipes import CHOOSES, RECIPES, Recipe, Shorthands
from dfm.methods.settings import PICTURE_FRAME, FrameSettings
from dfm.methods.spec import STAGES, MethodSpec, Part, StageName, StageSpec, stage_of
from dfm.methods.users.code import CodeReference, Named, installed, is_users, refer_to

FRAME = "frame"
OWNERS = (FRAME, *STAGES)  # what can stand before a key, as in `descriptor.cell`
DEFAULT_DETECTOR = "builtin"
_POSE = Choice.builtin("aligner", "pose")  # the only aligner of the shorthands that has settings


@dataclass(frozen=True)
class Resolved:
    spec: MethodSpec
    shorthands: Shorthands
    settings: dict[str, Any]  # flat and complete, as users see them
    given: dict[str, Any]  # the user's own, by the keys that they typed, in their checked form
    takers: dict[str, list[Part]]  # the parts that each of those reaches


@dataclass(frozen=True)
class Outline:
    """A method whose stages are known, and whose settings are not."""

    name: str
    recipe: Recipe
    defaults: Mapping[StageName, Choice]  # besides those that shorthands choose
    named: Mapping[StageName, Choice]

    @classmethod
    def of(cls, solver: Named) -> "Outline":
        """Only for what the user gave: it may import their code."""
        defaults: dict[StageName, Choice] = {
            "detector": Choice.builtin("detector", DEFAULT_DETECTOR),
            "score": Choice.builtin("score", "energy"),
        }
        if isinstance(solver, str) and solver in RECIPES:
            recipe = RECIPES[solver]
            defaults["solver"] = Choice.builtin("solver", recipe.solver)
            defaults["score"] = Choice.builtin("score", recipe.score)
            if recipe.descriptor:
                defaults["descriptor"] = Choice.builtin("descriptor", recipe.descriptor)
            return cls(solver, recipe, defaults, named={})
        if not is_users(solver):
            names = ", ".join([*RECIPES, *installed()])
            raise InputError(
                f"no solver {solver!r}; there are {names}, and MODULE:CLASS for your own"
            )
        user = refer_to(solver).load()
        if user.name in RECIPES:
            raise InputError(f"the class {user.name} has a built-in solver's name: rename it")
        summary = (user.kind.__doc__ or "").strip().partition("\n")[0]
        if not user.has("prepare"):
            defaults["solver"] = Choice.of_user("solver", user)
            return cls(user.name, Recipe(summary, solver=user.name), defaults, named={})
        defaults["aligner"] = Choice.builtin("aligner", "none")
        defaults["descriptor"] = Choice.of_user("descriptor", user, is_matcher=True)
        defaults["solver"] = Choice.of_user("solver", user, is_matcher=True)
        return cls(user.name, Recipe(summary, solver=user.name, shorthands=()), defaults, named={})

    def naming(self, named: Mapping[StageName, Choice]) -> "Outline":
        return Outline(self.name, self.recipe, self.defaults, named)

    def defaulting_to(self, names: Mapping[StageName, str]) -> "Outline":
        """With these built-in stages, where the user names none."""
        chosen = {stage: Choice.builtin(stage, name) for stage, name in names.items()}
        return replace(self, defaults={**self.defaults, **chosen})

    @property
    def is_matcher(self) -> bool:
        return self.defaults["solver"].is_matcher

    @property
    def is_dense(self) -> bool:
        """Else it compares whole faces, and its frame is only that of the pictures."""
        return not (self.is_matcher or self.recipe.descriptor)

    @property
    def open_stages(self) -> list[StageName]:
        """Those that a user can name."""
        if self.is_dense:
            return list(STAGES)
        own = self.defaults["solver"].arguments
        return [stage for stage in STAGES[:2] if stage not in own]

    @property
    def references(self) -> list[CodeReference]:
        chosen = {**self.defaults, **self.named}.values()
        return [choice.user.checked_reference for choice in chosen if choice.user]

    @cached_property
    def fields(self) -> dict[str, dict[str, FieldInfo]]:
        """Of every setting that it takes, by owner."""
        fields: dict[str, dict[str, FieldInfo]] = {owner: {} for owner in OWNERS}
        if self.is_dense:
            fields[FRAME] |= FrameSettings.model_fields
        for key in self.recipe.shorthands:
            fields[CHOOSES[key]][key] = Shorthands.model_fields[key]
        for stage, choice in {**self.defaults, **self.named}.items():
            fields[_owner(stage, choice)] |= choice.fields
        for choice in self._descriptors_by_shorthand:
            fields["descriptor"] |= choice.fields
        if not self.is_matcher and "aligner" not in self.named:
            fields["aligner"] |= _POSE.fields
        return fields

    @property
    def _descriptors_by_shorthand(self) -> list[Choice]:
        if not self.is_dense or "descriptor" in self.named:
            return []
        names = ["sift", "edges"] if "data_term" in self.recipe.shorthands else ["sift"]
        return [Choice.builtin("descriptor", name) for name in names]

    def takes(self, key: str) -> bool:
        owner, _, name = key.rpartition(".")
        return any(name in own for each, own in self.fields.items() if owner in ("", each))

    def resolve(self, preset: Mapping[str, Any], given: Mapping[str, Any]) -> Resolved:
        """`given` has only keys that it `takes`."""
        self._refuse_ambiguous(given)
        frame = PICTURE_FRAME
        if self.is_dense:
            frame = validated(FrameSettings, {**preset, **_meant_for(FRAME, given)}, self.name)
        shorthands = self._shorthands(preset, given)
        choices: dict[Part, Choice] = {
            "aligner": Choice.builtin("aligner", shorthands.aligner(frame.side)),
            "descriptor": Choice.builtin("descriptor", shorthands.descriptor),
            "picture": Choice.builtin("descriptor", "picture"),
        }
        choices |= {**self.defaults, **self.named}.items()

        def spec_of(part: Part) -> StageSpec:
            return choices[part].spec(
                preset, _meant_for(_owner(part, choices[part]), given), self.name
            )

        parts = {part: spec_of(part) for part in choices}
        for part, name in self._own_descriptors(choices, parts, shorthands).items():
            choices[part] = Choice.builtin("descriptor", name)
            parts[part] = spec_of(part)
        if frame.calibrate:
            parts["cohort"] = Choice.builtin("score", "cohort").spec({}, {}, self.name)
        spec = MethodSpec(
            recipe=self.name,
            frame=frame,
            parts=parts,
            least_border=self.recipe.least_border,
            searches_unplaced="detector" in self.named,
            searches_eyed=not shorthands.use_eyes,
        )
        takers = {key: _takers(key, given, choices) for key in given}
        checked = {key: self._checked(key, value) for key, value in given.items()}
        checked |= {stage: choice.name for stage, choice in self.named.items()}
        settings = self._flat(spec, shorthands, choices)
        # A value that reaches no part still tells two configs apart.
        unused = {key: checked[key] for key in given if not takers[key] and "." not in key}
        return Resolved(spec, shorthands, unused | settings, checked, takers)

    def _refuse_ambiguous(self, given: Mapping[str, Any]) -> None:
        """dfm's stages mean one thing by a key that they share. A user's stage may mean another."""
        for choice in {**self.defaults, **self.named}.values():
            for key in choice.arguments.keys() & given.keys():
                owners = [owner for owner, own in self.fields.items() if key in own]
                if len(owners) > 1:
                    either = " or ".join(f"{owner}.{key}" for owner in owners)
                    raise InputError(f"setting {key!r} of {self.name} is ambiguous: say {either}")

    def _shorthands(self, preset: Mapping[str, Any], given: Mapping[str, Any]) -> Shorthands:
        values = {}
        for key in self.recipe.shorthands:
            offers = {**preset, **_meant_for(CHOOSES[key], given)}
            chosen = self.named.get(CHOOSES[key])
            if key in offers and not (chosen and key in chosen.arguments):
                values[key] = offers[key]
        return validated(Shorthands, values, self.name)

    def _own_descriptors(
        self,
        choices: Mapping[Part, Choice],
        parts: Mapping[Part, StageSpec],
        shorthands: Shorthands,
    ) -> dict[Part, str]:
        def asked_for(part: Part) -> str | None:
            kind = choices[part].listing.kind
            assert issubclass(kind, PairStage)
            return kind.own_descriptor(kind.settings_type(**parts[part].settings))

        names: dict[Part, str | None] = {
            "solver_descriptor": asked_for("solver"),
            "score_descriptor": asked_for("score"),
        }
        # `data_term` changes what the solver compares, and leaves the texture score on SIFT.
        solver_only = "descriptor" not in self.named and shorthands.descriptor != "sift"
        if solver_only and parts["score"].settings.get("texture") == "descriptors":
            names["score_descriptor"] = "sift"
        return {part: name for part, name in names.items() if name}

    def _checked(self, key: str, value: Any) -> Any:
        """The value as the first stage that takes it reads it."""
        owner, _, name = key.rpartition(".")
        chosen = [*{**self.defaults, **self.named}.items()]
        chosen += [("descriptor", choice) for choice in self._descriptors_by_shorthand]
        chosen.append(("aligner", _POSE))
        for stage, choice in chosen:
            if owner in ("", stage) and name in choice.fields:
                return choice.spec({}, {name: value}, self.name).all_settings[name]
        kind = FrameSettings if name in FrameSettings.model_fields else Shorthands
        return getattr(validated(kind, {name: value}, self.name), name)

    def _flat(
        self, spec: MethodSpec, shorthands: Shorthands, choices: Mapping[Part, Choice]
    ) -> dict[str, Any]:
        flat: dict[str, Any] = {stage: choice.name for stage, choice in self.named.items()}
        flat |= {key: getattr(spec.frame, key) for key in self.fields[FRAME]}
        for key in self.recipe.shorthands:
            if CHOOSES[key] not in self.named or key == "use_eyes":
                flat[key] = getattr(shorthands, key)
        for part, choice in sorted(choices.items(), key=lambda item: item[0] == "score"):
            for key in choice.fields:
                value = spec.parts[part].all_settings[key]
                is_of_named_class = key in choice.arguments and part in self.named
                if is_of_named_class or flat.setdefault(key, value) != value:
                    flat[f"{part}.{key}"] = value
        return flat


def _owner(part: Part, choice: Choice) -> StageName:
    """A matcher plays two parts with one object, and so has one set of settings."""
    return "solver" if choice.is_matcher else stage_of(part)


def _meant_for(owner: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """A key that names its owner wins over the same key for all."""
    prefix = f"{owner}."
    for_all = {key: value for key, value in given.items() if "." not in key}
    return for_all | {k.removeprefix(prefix): v for k, v in given.items() if k.startswith(prefix)}


def _takers(key: str, given: Mapping[str, Any], choices: Mapping[Part, Choice]) -> list[Part]:
    name, itself = key.rpartition(".")[2], {each: each for each in given}
    return [
        part
        for part, choice in choices.items()
        if name in choice.fields and _meant_for(_owner(part, choice), itself).get(name) == key
    ]
