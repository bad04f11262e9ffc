"""A config that takes its fitted state from another, so that their scores are comparable."""

from collections.abc import Iterable
from dataclasses import dataclass

from dfm.data import images
from dfm.data.manifest import Manifest
from dfm.data.names import from_system, some_of, to_system
from dfm.errors import InputError
from dfm.methods.configs import Config
from dfm.methods.pipeline import Pipeline
from dfm.methods.stored import continue_method, first_difference, recorded_spec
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
class Donor:
    store: Store
    config: ConfigStore

    @classmethod
    def for_config(cls, store: Store, wanted: Config) -> "Donor":
        """That of the same name, or else any of the same method."""
        stored = store.configs()
        alike = [config for config in stored.values() if _is_of_method(config, wanted)]
        if not alike:
            fitted = [name for name, config in stored.items() if config.has_model]
            raise InputError(
                f"--model: {store.path} has no fitted config with the settings of {wanted.name}; "
                f"it has {some_of(fitted) or 'none'}. Run this one there first"
            )
        config = min(alike, key=lambda config: config.name != wanted.name)
        continue_method(f"{config.name} in {store.path}", config.spec, wanted.code)  # its versions
        return cls(store, config)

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

    @property
    def lineage(self) -> Lineage:
        """For the config that takes its state."""
        source = ModelSource(store=from_system(str(self.store.path)), config=self.config.name)
        own = lineage_of(self.config, self.store.manifest)
        return own.model_copy(update={"source": source, "edited": ()})

    def check_same_states(self, config: ConfigStore, method: Pipeline) -> None:
        ours, theirs = config.model.states(), self.config.model.states()
        if any(digest_of(ours.get(p, {})) != digest_of(theirs.get(p, {})) for p in method.stages):
            raise InputError(
                f"{config.name} is stored with another model than that in {self.store.path}: "
                "leave out --model, or use a new store"
            )

    def checked_states(self, method: Pipeline) -> dict[str, Arrays]:
        """Refuses a user's code that does not do what it did for the donor."""
        states = self.config.model.states()
        if method.load_states(states).programs:
            check_code(method, self.config, self.witness_files())
            if not reproduces(method, self.config):
                raise InputError(
                    f"your code no longer gives the scores that it gave for {self.config.name} in "
                    f"{self.store.path}: restore it and its weights, or leave out --model"
                )
        return states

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

    def remark(self, config: Config) -> str:
        remark = f"{config.name} has the fitted state of {self.config.name} in {self.store.path}"
        if config.method.programs.keys() & PER_IMAGE and not self.witness_files():
            remark += ". That store's images are gone, so your code's weights cannot be checked"
        return remark


def _is_of_method(stored: ConfigStore, wanted: Config) -> bool:
    if stored.spec.solver != wanted.method.name or not stored.has_model:
        return False
    spec = recorded_spec(stored.name, stored.spec, wanted.code)
    is_alike = spec.searches_unplaced == wanted.method.spec.searches_unplaced
    return is_alike and not first_difference(spec, wanted.method.spec)


def lineage_of(config: ConfigStore, manifest: Manifest) -> Lineage:
    """Of a fitted config in a store with this manifest."""
    always_searches = bool(config.spec.method and config.spec.method["searches_unplaced"])
    return config.spec.lineage or Lineage(
        has_train_images=bool(len(manifest.rows("train"))),
        can_search=manifest.detects or always_searches,
    )


def lineage_of_sibling(
    wanted: Config, stored: Iterable[ConfigStore], inputs: Inputs
) -> Lineage | None:
    """A new config shares the model of a stored one of its method, which a fit would not give."""
    for config in stored:
        lineage = config.spec.lineage
        if lineage and _is_of_method(config, wanted) and not needed_restart(config, inputs):
            continue_method(config.name, config.spec, wanted.code)  # its versions
            source = ModelSource(store=None, config=config.name)
            return lineage.model_copy(update={"source": source, "edited": ()})
    return None


def check_model_fits(config: ConfigStore, lineage: Lineage, inputs: Inputs) -> None:
    """Refuse a manifest that a frozen model cannot serve."""
    if inputs.manifest.detects and not lineage.can_search:
        raise InputError(
            f"some images need a face finder, and the model of {config.name} has none: "
            "give their boxes, or fit another model in a new store"
        )
    if lineage.has_train_images:
        refuse_probes_in_model(config.name, config.model.record.images, inputs)
