"""The part of `ds.dfm` that goes back to the store: fields, prepared images, settings."""

import timeit
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike, NDArray

from dfm.analysis.coordinates import config_names
from dfm.analysis.faces import face_table
from dfm.analysis.provenance import comes_from
from dfm.analysis.setting_grid import as_configs
from dfm.data.columns import cells_equal_to
from dfm.errors import InputError
from dfm.faces.framing import evenly_spaced
from dfm.methods.matching import Matching
from dfm.methods.pair_values import as_displacements
from dfm.methods.pipeline import Pipeline
from dfm.methods.recipes import RECIPES
from dfm.methods.spec import STAGES, MethodSpec
from dfm.methods.stored import continue_method, recorded_spec
from dfm.store.config import ConfigStore
from dfm.store.root import Store
from dfm.store.schema import AXES, Axis, ConfigSpec, Status
from dfm.store.status import failed_images

Label = str | int | None
TIMED_IMAGES: dict[Axis, int] = {"gallery": 32, "probe": 4}  # each probe fills the lanes once
TIMINGS = 3  # of which the first may compile


def _besides_settings(spec: ConfigSpec) -> dict[str, Any]:
    if spec.imported:
        return {"imported_from": spec.imported.file, "negated": spec.imported.is_negated}
    if spec.narrowing is None:
        return {}
    keep, by = spec.narrowing.keep, spec.narrowing.by
    return {"shortlist": keep, "shortlist_by": by} if by else {"best": keep}


def _method_spec(name: str, spec: ConfigSpec) -> MethodSpec | None:
    """None for a user's matcher in format 1, which only its code could tell."""
    return recorded_spec(name, spec, {}) if spec.method or spec.solver in RECIPES else None


def _stage_versions(name: str, spec: ConfigSpec) -> str:
    method = _method_spec(name, spec)
    if method is None:
        return f"{spec.solver} {spec.results_version}"
    order = [*STAGES, *sorted(method.parts.keys() - set(STAGES))]
    stages = (method.parts[part] for part in order)
    return ", ".join(dict.fromkeys(f"{stage.name} {stage.version}" for stage in stages))


def _field_again(stored: ConfigStore, probe: int, gallery: int) -> NDArray[Any]:
    spec = _method_spec(stored.name, stored.spec)
    if spec is None or ((solver := spec.parts["solver"].user) and solver.is_matcher):
        raise InputError(f"{stored.name} has no fields: its solver is not dfm's")
    if solver or spec.parts["score"].user:
        raise InputError(
            f"this field of {stored.name} was not kept, and needs your code: "
            "run the config again with --fields all"
        )
    method = continue_method(stored.name, stored.spec, needed=("solver", "score"))
    if not method.solver.has_fields:
        raise InputError(f"{stored.name} has no fields: it compares whole faces")
    first = np.zeros(1, np.intp)
    matches = Matching(method.load_states(stored.model.states())).match(
        gallery=stored.images["gallery"].load(first + gallery),
        probes=stored.images["probe"].load(first + probe),
        pairs=(first, first),
        fields=True,
    )
    assert matches.field is not None
    return np.asarray(matches.field[0])


class StoredDetails:
    """Images are named by label, or by position in this dataset. An axis of one needs no name."""

    def __init__(self, ds: xr.Dataset) -> None:
        self._given = ds

    @cached_property
    def _ds(self) -> xr.Dataset:
        return as_configs(self._given)

    def settings(self) -> pd.DataFrame:
        """A table of all settings, with a row for each selected config that is stored.

        Examples
        --------
        >>> ds.dfm.settings().loc["p2dw-fose", "delta"]
        3
        """
        rows = {
            name: spec.settings | _besides_settings(spec) for name, spec in self._specs().items()
        }
        # `from_dict` would make floats of the whole numbers of a setting that some config lacks.
        return pd.DataFrame(list(rows.values()), index=list(rows), dtype=object)

    def versions(self) -> pd.DataFrame:
        """A table of each config's versions: of its stages, of image reading and of packages.

        Examples
        --------
        >>> list(ds.dfm.versions().columns[:3])
        ['results', 'stages', 'reading']
        """
        rows = {
            name: {
                "results": str(spec.results_version),
                "stages": _stage_versions(name, spec),
                "reading": str(spec.reading_version),
                **spec.versions,
            }
            for name, spec in self._specs().items()
        }
        return pd.DataFrame.from_dict(rows, "index")

    def model_notes(self) -> list[str]:
        """A sentence on each config whose model is borrowed, or older than an edit.

        Examples
        --------
        >>> ds.dfm.model_notes()
        []
        """
        lineages = {name: spec.lineage for name, spec in self._specs().items() if spec.lineage}
        return list(filter(None, (lineage.remark(name) for name, lineage in lineages.items())))

    def protocol(self) -> dict[str, Any]:
        """The protocol's title, published figures and known differences. A manifest has none.

        Examples
        --------
        >>> ds.dfm.protocol()
        {}
        """
        return self._store.protocol if "store" in self._ds.attrs else {}

    def method(self, config: Label = None) -> Pipeline:
        """A config's stages with their fitted states. It runs none of a user's code."""
        stored = self._config(config)
        method = continue_method(stored.name, stored.spec, needed=())
        return method.load_states(stored.model.states())

    def field(
        self, config: Label = None, probe: Label = None, gallery: Label = None
    ) -> xr.DataArray:
        """A pair's (dy, dx) from the template into the target; NaN outside the matched side.

        A field that was not kept is computed again, from the prepared images.

        Parameters
        ----------
        config
            Its name or its position, if the dataset has several.
        probe, gallery
            Each image's label or its position.

        Examples
        --------
        >>> ds.dfm.field("p2dw-fose", probe="0000-1.png", gallery="0000-0.png").shape
        (68, 60, 2)
        """
        stored = self._config(config, probe=self._label("probe", probe))
        row, column = self._index("probe", probe), self._index("gallery", gallery)
        position = self._position(row, column)
        status = Status(stored.pairs.read("status", position).item())
        if status != Status.DONE:
            state = "of one image" if status == Status.SAME else status.name.lower()
            hint = "; dfm.match with model= computes it" * (status == Status.SKIPPED)
            raise InputError(f"this pair has no field: it is {state}{hint}")
        field = stored.results.field(*position)
        if field is None:
            field = _field_again(stored, row, column)
        dimensions, components = ("y", "x", "component"), {"component": ["dy", "dx"]}
        return xr.DataArray(as_displacements(field), components, dimensions, name="field")

    def prepared(
        self, config: Label = None, *, probe: Label = None, gallery: Label = None
    ) -> dict[str, Any]:
        """One image's prepared arrays: its crop's `picture`, its `side`, `pose` and features.

        Parameters
        ----------
        config
            Its name or its position, if the dataset has several.
        probe, gallery
            One of the two: the image's label or its position.

        Examples
        --------
        >>> ds.dfm.prepared("p2dw-fose", gallery=0)["picture"].shape
        (68, 60)
        """
        if (probe is None) == (gallery is None):
            raise InputError("name either a probe or a gallery image")
        axis: Axis = "gallery" if probe is None else "probe"
        stored = self._config(config, probe=None if probe is None else self._label(axis, probe))
        index = self._index(axis, gallery if probe is None else probe)
        status = Status(stored.image_notes(axis, "status")[index])
        if status == Status.PENDING and axis == "gallery" and stored.spec.is_shortlist:
            raise InputError("this image is not prepared, since no shortlist has reached it")
        if status != Status.DONE:
            raise InputError(f"this image is not prepared: it is {status.name.lower()}")
        return {name: rows[0] for name, rows in stored.images[axis].load(np.array([index])).items()}

    def to_source(
        self,
        x: ArrayLike,
        y: ArrayLike,
        config: Label = None,
        *,
        probe: Label = None,
        gallery: Label = None,
    ) -> NDArray[Any]:
        """Where points of the template's frame lie in one image's file: (x, y).

        Parameters
        ----------
        x, y
            Columns and rows in the frame. For the target, add the field's dx and dy to them.
        config
            Its name or its position, if the dataset has several.
        probe, gallery
            One of the two: the image's label or its position.

        Examples
        --------
        >>> ds.dfm.to_source(30, 34, "p2dw-fose", gallery=0).shape
        (2,)
        """
        image = self.prepared(config, probe=probe, gallery=gallery)
        return self.method(config).to_source(image, x, y)

    def pair_seconds(self, config: Label = None) -> float:
        """What matching and scoring one pair takes on one core here, reading and writing aside.

        It times up to 32 x 4 of this dataset's prepared images, and takes the best of three tries.

        Parameters
        ----------
        config
            Its name or its position, if the dataset has several.

        Examples
        --------
        >>> ds.dfm.pair_seconds("p2dw-fose") > 0
        True
        """
        stored, images = self._config(config), {}
        method = continue_method(stored.name, stored.spec, needed=("solver", "score"))
        for axis, most in TIMED_IMAGES.items():
            places = self._places(axis)
            places = places[stored.image_notes(axis, "status")[places] == Status.DONE]
            if not len(places):
                raise InputError(f"{stored.name} has no prepared {axis} image to time")
            images[axis] = stored.images[axis].load(places[evenly_spaced(len(places), most)])
        columns, rows = (len(own[method.descriptor.array]) for own in images.values())
        probe_of, gallery_of = np.divmod(np.arange(rows * columns), columns)
        matching = Matching(method.load_states(stored.model.states()))

        def match() -> None:
            matching.match(images["gallery"], images["probe"], (gallery_of, probe_of), fields=False)

        return min(timeit.repeat(match, number=1, repeat=TIMINGS)) / (rows * columns)

    def model(self, config: Label = None) -> dict[str, Any]:
        """The arrays that were fitted for a config.

        Parameters
        ----------
        config
            Its name or its position, if the dataset has several.

        Examples
        --------
        >>> ds.dfm.model("p2dw-fose")["pca_basis"].shape
        (128, 30)
        """
        stored = self._config(config)
        if not stored.has_model:
            raise InputError(f"{stored.name} has no model yet")
        return stored.model.fitted_arrays()

    def faces(self, config: Label = None) -> pd.DataFrame:
        """A table of each image's box, pose and fit, with a row for each of its roles.

        Parameters
        ----------
        config
            Its name or its position. By default it is the first config that has faces.

        Examples
        --------
        >>> ds.dfm.faces().placed_by.value_counts().to_dict()
        {'box': 30}
        """
        with_faces = [name for name, spec in self._specs().items() if not spec.imported]
        if config is None and "store" in self._ds.attrs and not self._specs():
            raise InputError("these scores are not stored ones: ask the dataset from dfm.open")
        name = with_faces[0] if config is None and with_faces else config
        stored, manifest, tables = self._config(name), self._store.manifest, []
        method = continue_method(stored.name, stored.spec, needed=())
        for axis in AXES:
            tables.append(face_table(manifest, stored, method, axis, self._places(axis)))
        return pd.concat(tables, ignore_index=True)

    def failures(self, config: Label = None) -> pd.DataFrame:
        """The images that failed, with their reasons.

        Parameters
        ----------
        config
            Its name or its position, if the dataset has several.

        Examples
        --------
        >>> list(ds.dfm.failures("p2dw-fose").columns)
        ['path', 'role', 'reason']
        """
        failed = failed_images(self._store, self._config(config, needs_faces=False))
        return pd.DataFrame(failed, columns=["path", "role", "reason"])

    @property
    def _store(self) -> Store:
        if "store" not in self._ds.attrs:
            raise InputError("this dataset has lost its `store` attribute; use dfm.open")
        return Store(self._ds.attrs["store"])

    def _specs(self) -> dict[str, ConfigSpec]:
        if "store" not in self._ds.attrs:
            return {}
        store = self._store
        stored = store.configs()
        names = [name for name in config_names(self._ds) if name in stored]
        return {n: stored[n].spec for n in names if comes_from(self._ds, store, stored[n])}

    def _label(self, dimension: str, label: Any) -> str:
        here = np.atleast_1d(self._ds[dimension].values)
        if label is None and len(here) != 1:
            raise InputError(f"name a {dimension}: this dataset has {len(here)}")
        label = np.asarray(0 if label is None else label).item()
        return str(here[label] if isinstance(label, int) else label)

    def _config(
        self, name: Label, probe: str | None = None, *, needs_faces: bool = True
    ) -> ConfigStore:
        store = self._store.require_faces()
        stored = store.config(self._label("config", name))
        if needs_faces and stored.spec.imported:
            raise InputError(f"{stored.name} holds imported scores: no faces, fields or model")
        if not comes_from(self._ds, store, stored, probe):
            raise InputError(
                f"the results of {stored.name} here are not those in {store.path}: "
                "ask the dataset of their own store, from dfm.open"
            )
        return stored

    def _places(self, axis: Axis) -> NDArray[np.intp]:
        """Of this dataset's images in the store, ascending."""
        here = np.atleast_1d(self._ds[axis].values).tolist()
        return np.flatnonzero(pd.Index(self._store.manifest.labels(axis).tolist()).isin(here))

    def _index(self, axis: Axis, label: Label) -> int:
        manifest, name = self._store.manifest, self._label(axis, label)
        found = np.flatnonzero(cells_equal_to(manifest.labels(axis), name))
        if not len(found):
            raise InputError(f"there is no {axis} image {name!r}")
        return int(found[0])

    def _position(self, probe: int, gallery: int) -> tuple[int, ...]:
        """Of two images' pair, among the results."""
        pairs = self._store.manifest.pairs
        if pairs is None:
            return probe, gallery
        listed = np.flatnonzero((pairs.probe == probe) & (pairs.gallery == gallery))
        if not len(listed):
            raise InputError("this pair is not in the list")
        return (int(listed[0]),)
