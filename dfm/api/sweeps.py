"""Running, resuming and opening sweeps."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from rich.console import Console

from dfm.data.manifest import data_folder
from dfm.data.source import PathLike, Source, open_source
from dfm.methods.configs import DEFAULT_SOLVER, expand_configs
from dfm.store.root import Store, store_path
from dfm.store.status import failure_lines, read_status
from dfm.sweep.cluster import Venue
from dfm.sweep.fields import DEFAULT_FIELDS, FieldPolicy
from dfm.sweep.sweep import Sweep

if TYPE_CHECKING:
    import xarray as xr
    from distributed import Client


def run(
    source: PathLike,
    out: PathLike,
    *,
    solver: str | Sequence[str] = DEFAULT_SOLVER,
    preset: str | None = None,
    settings: Mapping[str, Any] | None = None,
    where: Mapping[str, Any] | None = None,
    fields: str = DEFAULT_FIELDS,
    data: PathLike | None = None,
    pattern: str | None = None,
    gallery: Mapping[str, Any] | None = None,
    faces: PathLike | None = None,
    detect: bool | None = None,
    workers: int | None = None,
    cluster: str | None = None,
    client: "Client | None" = None,
    quiet: bool = False,
) -> "xr.Dataset":
    """Match every probe with every gallery image. What `out` holds is kept.

    Parameters
    ----------
    source, out
        A manifest, a protocol's name or file, or a folder of one folder per person; the store.
    solver, preset, settings
        Each solver and each combination of settings, such as `{"delta": [0, 3]}`, is a config.
    where
        The probes to compute now, such as `{"view": ["front", "profile"]}`.
    fields
        The fields to keep: "best:K", "all" or "none".
    data
        A protocol's folder of images, or where a manifest's paths start if not beside it.
    pattern, gallery
        For a folder: its names, such as "{subject}_{pose}", and its gallery, such as {"pose": 0}.
    faces, detect
        A CSV of boxes or eyes, and whether to search for the faces that have neither.
    workers, cluster, client
        At most one: the size of a local cluster, a scheduler's address, or a Dask client.

    Returns
    -------
    The whole store, as `dfm.open` gives it. Failed images raise nothing: see `ds.dfm.failures`.
    """
    venue = Venue(workers, cluster, client)
    found = open_source(source, data, pattern, _lists(gallery), faces, detect)
    sweep = plan(found, out, solver, preset, settings, where, fields)
    execute(sweep, venue, quiet=quiet)
    return open(sweep.path)


def resume(
    store: PathLike,
    *,
    data: PathLike | None = None,
    workers: int | None = None,
    cluster: str | None = None,
    client: "Client | None" = None,
    quiet: bool = False,
) -> "xr.Dataset":
    """Compute all that is pending in a store. `data` is where the images are, if they moved."""
    venue = Venue(workers, cluster, client)
    execute(plan_resume(store, data), venue, quiet=quiet)
    return open(store)


def open(store: PathLike) -> "xr.Dataset":
    """A store as a lazy dataset of (config, probe, gallery) arrays. It may still be running."""
    from dfm.analysis.dataset import open_dataset

    return open_dataset(Store(store))


def status(store: PathLike) -> dict[str, Any]:
    """Counts of pairs, in all and for each config, and the failed images with their reasons."""
    return read_status(Store(store))


def plan(
    source: Source,
    out: PathLike,
    solver: str | Sequence[str] = DEFAULT_SOLVER,
    preset: str | None = None,
    settings: Mapping[str, Any] | None = None,
    where: Mapping[str, Any] | None = None,
    fields: str = DEFAULT_FIELDS,
) -> Sweep:
    experiment = source.protocol.paper if source.protocol else None
    configs = expand_configs(_listed(solver), preset, _lists(settings), experiment)
    return Sweep.plan(store_path(out), source, configs, _lists(where), FieldPolicy(fields))


def plan_resume(store: PathLike, data: PathLike | None) -> Sweep:
    return Sweep.plan_resume(Store(store).require_faces(), data_folder(data))


def execute(sweep: Sweep, venue: Venue, *, quiet: bool = False, by: str | None = None) -> bool:
    """Run a sweep and print its rank-1. Returns whether no image or pair failed."""
    store = sweep.execute(venue, Console(stderr=True, quiet=quiet))
    names = [plan.name for plan in sweep.plans]
    outcome = read_status(store, names)
    if not quiet:
        from dfm.analysis.summary import rank1_lines

        lines = [*failure_lines(outcome), *rank1_lines(open(store.path).sel(config=names), by)]
        print("\n".join(lines))
    return not (outcome["failed_images"] or outcome["pairs_failed"])


def _lists(given: Mapping[str, Any] | None) -> dict[str, list[Any]]:
    return {key: _listed(value) for key, value in (given or {}).items()}


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
