"""A config that takes its fitted state from another, so that their scores are comparable."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from dfm.data import images
from dfm.data.manifest import Manifest
from dfm.data.names import from_system, some_of, to_system
from dfm.errors import InputError
from dfm.methods.configs import Config
from dfm.methods.default_detector import YUNET
from dfm.methods.recipes import RECIPES
from dfm.methods.spec import MethodSpec, Part
from dfm.methods.stored import alike_parts, continue_method, recorded_spec
from dfm.methods.users.code import Code
from dfm.methods.users.program import Runner
from dfm.named_arrays import Arrays, digest_of
from dfm.store.config import ConfigStore
from dfm.store.root import Store
from dfm.store.schema import Lineage, ModelSource
from dfm.sweep.code_checks import PER_IMAGE, check_code, witnesses
from dfm.sweep.inputs import Inputs
from dfm.sweep.known_tile import reproduces
from dfm.sweep.leaks import refuse_probes_in_model
from dfm.sweep.loading import ImageFile
from dfm.sweep.mending import needed_restart


@dataclass(frozen=True)
class Offer:
    """What a stored config can give a new one."""

    config: ConfigStore
    parts: tuple[Part, ...]
    lacking: tuple[Part, ...]  # those that learn, and are not among them

    @classmethod
    def best(cls, stored: Iterable[ConfigStore], wanted: Config) -> "Offer | None":
        """That which lacks the least; of several, that of the same name."""
        offers = []
        for config in stored:
            if spec := _runnable_spec(config, wanted):
                parts = alike_parts(spec, wanted.method.spec)
                others = (part for part in wanted.method.stages if part not in parts)
                offers.append(
                    cls(config, tuple(parts), tuple(filter(wanted.method.learns, others)))
                )
        return min(
            offers, key=lambda o: (len(o.lacking), o.config.name != wanted.name), default=None
        )

    def lineage(self, store: str | None, manifest: Manifest, wanted: Config) -> Lineage:
        """For the config that takes it. `manifest` is that of the offering store."""
        continue_method(self.config.name, self.config.spec, wanted.code)  # refuses other versions
        source = ModelSource(
            store=store, config=self.config.name, parts=self.parts, fitted_anew=self.lacking
        )
        own = lineage_of(self.config, manifest)
        return own.model_copy(update={"source": source, "edited": (), "renamed": ()})


def _runnable_spec(config: ConfigStore, wanted: Config) -> MethodSpec | None:
    """None unless it is fitted, and all the users' code that it needs has been named."""
    spec = config.spec
    if not config.has_model or not (spec.method or spec.solver in {*RECIPES, *wanted.code}):
        return None
    method = recorded_spec(config.name, spec, wanted.code)
    return method if method.user_code.keys() <= wanted.code.keys() else None


def lineage_from(
    model: Store, wanted: Config, stored: ConfigStore | None, inputs: Inputs
) -> Lineage:
    """For `--model`. `stored` is the config, if the run's own store has it."""
    configs = model.configs()
    offer = Offer.best(configs.values(), wanted)
    if offer is None or offer.lacking:
        fitted = [name for name, config in configs.items() if config.has_model]
        what = f"the {' and '.join(offer.lacking)}" if offer else "any stage"
        raise InputError(
            f"--model: no config in {model.path} has fitted {what} of {wanted.name}; it has "
            f"{some_of(fitted) or 'none'}. Run this one there first"
        )
    lineage = offer.lineage(from_system(str(model.path)), model.manifest, wanted)
    check_model_fits(offer.config, lineage, inputs)
    if stored and stored.has_model:
        ours, theirs = stored.model.states(), offer.config.model.states()
        if any(digest_of(ours.get(p, {})) != digest_of(theirs.get(p, {})) for p in offer.parts):
            raise InputError(
                f"{stored.name} is stored with another model than that in {model.path}: "
                "leave out --model, or use a new store"
            )
    return lineage


def lineage_of_sibling(
    wanted: Config, stored: Iterable[ConfigStore], inputs: Inputs
) -> Lineage | None:
    """A new config shares the stored ones' model, also where a fit would now give another."""
    offer = Offer.best((c for c in stored if not needed_restart(c, inputs)), wanted)
    if offer is None or (own := offer.config.spec.lineage) is None:
        return None
    if not (own.source or own.edited or own.has_other_training):
        return None
    lineage = offer.lineage(None, inputs.manifest, wanted)
    lineage.has_train_images |= bool(offer.lacking) and inputs.has_train_images
    lineage.can_search |= "detector" in offer.lacking
    return lineage


@dataclass(frozen=True)
class Donor:
    store: Store
    config: ConfigStore

    @classmethod
    def recorded(cls, config: ConfigStore, source: ModelSource) -> "Donor":
        path = config.folder.parent if source.store is None else to_system(source.store)
        try:
            store = Store(path).require_faces()
            donor = cls(store, store.config(source.config))
        except InputError as error:
            raise InputError(f"{config.name} takes its model from a store, but {error}") from error
        if not donor.config.has_model:
            raise InputError(f"{source.config} in {store.path} has no model: resume that store")
        return donor

    def checked_states(self, parts: Sequence[str], code: Code, runner: Runner) -> dict[str, Arrays]:
        """Refuses a user's code that does not do what it did for the donor."""
        states = self.config.model.states()
        method = continue_method(self.config.name, self.config.spec, code, runner=runner)
        if method.load_states(states).programs:
            check_code(method, self.config, self.witness_files())
            if not reproduces(method, self.config):
                raise InputError(
                    f"your code no longer gives the scores that it gave for {self.config.name} in "
                    f"{self.store.path}: restore it and its weights, or fit a model in a new store"
                )
        return {part: states.get(part, {}) for part in parts}

    def witness_files(self) -> dict[str, ImageFile]:
        """None, unless all are still as they were."""
        manifest, digests = self.store.manifest, self.store.first_digests()
        rows = witnesses(self.config, manifest)
        if any(images.file_digest(manifest.file(row)) != digests[row] for row in rows.values()):
            return {}
        return {
            label: ImageFile(manifest.entry(row), str(digests[row]), must_exist=True)
            for label, row in rows.items()
            if digests[row]
        }


def lineage_of(config: ConfigStore, manifest: Manifest) -> Lineage:
    """Of a fitted config in a store with this manifest."""
    always_searches = bool(config.spec.method and any(MethodSpec(**config.spec.method).searches))
    has_network = bool(
        config.spec.method and config.spec.method["parts"]["detector"]["name"] == YUNET
    )
    return config.spec.lineage or Lineage(
        has_train_images=bool(len(manifest.rows("train"))),
        can_search=manifest.detects or always_searches or has_network,
    )


def unchecked_weights(wanted: Config, source: ModelSource) -> bool:
    if source.store is None or not wanted.method.programs.keys() & PER_IMAGE:
        return False
    store = Store(to_system(source.store))
    return not Donor(store, store.config(source.config)).witness_files()


def check_model_fits(config: ConfigStore, lineage: Lineage, inputs: Inputs) -> None:
    """Refuse a manifest that a frozen model cannot serve."""
    if inputs.manifest.detects and not lineage.can_search:
        raise InputError(
            f"some images need a face finder, and the model of {config.name} has none: "
            "give their boxes, or fit another model in a new store"
        )
    if lineage.has_train_images:
        refuse_probes_in_model(config.name, config.model.record.images, inputs)
