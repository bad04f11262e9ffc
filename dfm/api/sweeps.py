"""Running, resuming and opening sweeps."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext, suppress
from importlib import import_module
from typing import TYPE_CHECKING, Any

from rich.console import Console

from dfm.api.commands import run_command
from dfm.api.naming_code import as_list, named_code
from dfm.data.manifest_reading import data_folder
from dfm.data.source import PathLike, Source, open_source
from dfm.defaults import DEFAULT_PATIENCE, DEFAULT_SOLVER
from dfm.errors import OutOfTimeError
from dfm.methods.calibration import LEAST_COHORT, cohort_places
from dfm.methods.configs import Config, expand_configs, parse_config
from dfm.methods.default_detector import DefaultDetector, is_default
from dfm.methods.descriptors.embedding import Embedding
from dfm.methods.settings import Usage
from dfm.methods.spec import MethodSpec
from dfm.methods.users.code import Named
from dfm.remote import is_remote, reached_path, reaching
from dfm.store.location import is_vacant
from dfm.store.revising import finish_update
from dfm.store.root import Store
from dfm.store.status import failure_lines, read_status, unfitted_lines
from dfm.store.verify import verify as verify_store
from dfm.sweep import planning
from dfm.sweep.adoption import unchecked_weights
from dfm.sweep.cluster import ClusterOptions, Duration
from dfm.sweep.fields import FieldPolicy
from dfm.sweep.leaks import repeated_subjects
from dfm.sweep.narrowing import PairSelection
from dfm.sweep.sweep import Sweep, lacking_supplies

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr
    from distributed import Client

# A run with nothing to do repeats its figures only if that takes about a second. Opening a config
# takes as long as reading so many pairs.
MOST_REPEATED_PAIRS, PAIRS_FOR_CONFIG = 2**25, 2**19
NO_FIGURES = "Nothing was left to compute. `dfm report` gives the figures."


def run(
    source: "PathLike | pd.DataFrame",
    out: PathLike,
    *,
    solver: Named | Sequence[Named] = DEFAULT_SOLVER,
    preset: str | None = None,
    settings: Mapping[str, Any] | None = None,
    where: Mapping[str, Any] | None = None,
    fields: str | None = None,
    best: int | None = None,
    shortlist: int | str | None = None,
    shortlist_by: str | None = None,
    data: PathLike | None = None,
    pattern: str | None = None,
    gallery: Mapping[str, Any] | None = None,
    faces: PathLike | None = None,
    detect: bool | None = None,
    pairs: PathLike | None = None,
    update: bool = False,
    model: PathLike | None = None,
    workers: int | None = None,
    cluster: str | None = None,
    client: "Client | None" = None,
    device: str = "cpu",
    max_time: Duration | None = None,
    patience: Duration = DEFAULT_PATIENCE,
    quiet: bool = False,
) -> "xr.Dataset":
    """Match every probe with every gallery image. What `out` holds is kept.

    Parameters
    ----------
    source
        A manifest, a protocol's name or file, or a folder of one folder per person. A manifest may
        be a data frame, whose paths start from `data` or the working folder.
    out
        The store to make or to continue.
    solver
        A solver's name, a class of yours, or a list of those. Each makes a config.
    preset
        "paper" for the published method, or a protocol's name for that experiment's.
    settings
        Each combination of values, such as `{"delta": [0, 3]}`, makes a config. A stage is a
        setting too: `{"descriptor": Hog, "descriptor.bins": 8}`.
    where
        The probes to compute now, such as `{"view": ["front", "profile"]}`.
    fields
        The fields to keep: "best:K", "all" or "none". By default a stored config keeps its choice,
        and a new one takes "best:5".
    best
        Keep only so many of each probe's best pairs, exactly. For embeddings, `none`, `p2dw` and
        `p2dw-fose`.
    shortlist, shortlist_by
        Match each probe only with its best gallery images, a number or a share like "8%", by the
        scores of a cheaper config, by default `p2dw-fose`.
    data
        A protocol's folder of images, or where a manifest's paths start if not beside it.
    pattern, gallery
        For a folder: its names, such as "{subject}_{pose}", and its gallery, such as {"pose": 0}.
    faces, detect
        A table of boxes or eyes, and whether to search for the faces that have neither.
    pairs
        A table of the only pairs to match, with `gallery`, `probe` and optionally `fold`.
    update
        Apply the manifest's corrections and removals to `out`. Additions do not need it.
    model
        Another store, whose fitted state is used, so that the two stores' scores are comparable.
    workers, cluster, client
        At most one: the size of a local cluster, a profile or a scheduler's address, or a client.
    device
        "cpu", or "cuda" for workers with a GPU each.
    max_time, patience
        Durations such as "90m": when to return with what is done, and how long to wait for workers.
    quiet
        Whether to print nothing.

    Returns
    -------
    xarray.Dataset
        The whole store, as `dfm.open` gives it. Failed images raise nothing: see `ds.dfm.failures`.

    Examples
    --------
    >>> swept = {"descriptor": ["sift", "lbp"]}
    >>> dfm.run(faces, "two.zarr", settings=swept, quiet=True).score.shape
    (2, 24, 6)
    """
    options = ClusterOptions(workers, cluster, client, device, max_time, patience)
    found = open_source(source, data, pattern, as_lists(gallery), faces, detect, pairs)
    wanted = PairSelection(best, shortlist, shortlist_by)
    sweep = plan(
        found, out, solver, preset, settings, where, fields, wanted, update=update, model=model
    )
    with suppress(OutOfTimeError):
        execute(sweep, options, quiet=quiet)
    return open(sweep.path)


def resume(
    store: PathLike,
    *,
    data: PathLike | None = None,
    solver: Named | Sequence[Named] = (),
    settings: Mapping[str, Any] | None = None,
    workers: int | None = None,
    cluster: str | None = None,
    client: "Client | None" = None,
    device: str = "cpu",
    max_time: Duration | None = None,
    patience: Duration = DEFAULT_PATIENCE,
    quiet: bool = False,
) -> "xr.Dataset":
    """Compute all that is pending in a store.

    Parameters
    ----------
    store
        A store's folder, or its URL on S3.
    data
        Where the images are, if they have moved.
    solver, settings
        Your own classes that the store's configs use, as in `settings={"descriptor": Hog}`.
        They must be named again, since a store never makes dfm import code.
    workers, cluster, client, device, max_time, patience, quiet
        As for `dfm.run`.

    Returns
    -------
    xarray.Dataset
        The whole store, as `dfm.open` gives it.

    Examples
    --------
    >>> part = dfm.run(faces, "part.zarr", where={"yaw": 20}, quiet=True)
    >>> part.dfm.rank1().pending_probes.item()
    18
    >>> dfm.resume("part.zarr", quiet=True).dfm.rank1().pending_probes.item()
    0
    """
    options = ClusterOptions(workers, cluster, client, device, max_time, patience)
    with suppress(OutOfTimeError):
        execute(plan_resume(store, data, as_list(solver), settings), options, quiet=quiet)
    return open(store)


def open(store: PathLike) -> "xr.Dataset":
    """Open a store's results, also while its sweep runs.

    Parameters
    ----------
    store
        A store's folder, or its URL on S3.

    Returns
    -------
    xarray.Dataset
        Lazy arrays of (config, probe, gallery). Those of a list of pairs are (config, pair).

    Examples
    --------
    >>> dfm.open("run.zarr").score.dims
    ('config', 'probe', 'gallery')
    """
    from dfm.analysis.dataset import open_dataset

    return open_dataset(Store(store))


def status(store: PathLike) -> dict[str, Any]:
    """Counts of pairs, in all and for each config, and the failed images with their reasons.

    Parameters
    ----------
    store
        A store's folder, or its URL on S3.

    Examples
    --------
    >>> dfm.status("run.zarr")["pairs_pending"]
    0
    """
    return read_status(Store(store))


def verify(store: PathLike, *, repair: bool = False) -> list[str]:
    """Read a whole store, and list what is damaged.

    Parameters
    ----------
    store
        A store's folder, or its URL on S3.
    repair
        Whether to restore what can be restored, and leave the rest pending for a resume.

    Examples
    --------
    >>> dfm.verify("run.zarr")
    []
    """
    return verify_store(Store(store).require_faces(), repair=repair)


def plan(
    source: Source,
    out: PathLike,
    solver: Named | Sequence[Named] = DEFAULT_SOLVER,
    preset: str | None = None,
    settings: Mapping[str, Any] | None = None,
    where: Mapping[str, Any] | None = None,
    fields: str | None = None,
    wanted: PairSelection | None = None,
    *,
    update: bool = False,
    model: PathLike | None = None,
    dry_run: bool = False,
    config_names: Sequence[str] = (),
) -> Sweep:
    """`config_names` take the place of the solvers, the preset and the settings."""
    changes = source.protocol.paper if source.protocol else None
    path, policy = reached_path(out), None if fields is None else FieldPolicy(fields)
    store = None if is_vacant(path) else Store(path).require_faces()
    if store and not dry_run:
        store = finish_update(store)
    donors = None if model is None else Store(model).require_faces()
    boxed, eyed, _ = source.manifest.placements()
    usage = Usage(
        training_faces=None if donors else len(source.manifest.training_rows()),
        has_too_few_people=len(cohort_places(repeated_subjects(source.manifest))) < LEAST_COHORT,
        shows_faces=source.protocol is None or source.protocol.faces,
        has_unplaced_faces=not (boxed | eyed).all(),
        has_eyed_faces=bool((source.manifest.placed_by() == "eyes").any()),
    )
    detector = DefaultDetector(fetches=True, stored=[*_methods(store), *_methods(donors)])
    if config_names:
        configs = [parse_config(name, changes, detector, usage) for name in config_names]
    else:
        swept = as_lists(settings)
        configs = expand_configs(as_list(solver), preset, swept, changes, usage, detector)
    narrowed = (wanted or PairSelection()).apply(configs, source.manifest, changes, detector)
    request = planning.Request(
        narrowed, as_lists(where), policy, may_update=update, model=donors, is_dry_run=dry_run
    )
    plans, edit = planning.plan_run(store, source.manifest, request)
    code = {name: reference for config, _ in narrowed for name, reference in config.code.items()}
    cheap = [narrowed[0][0]] if wanted and wanted.shortlist else []
    fits = any(plan.fits for plan in plans) or not edit
    remarks = list(_remarks([*cheap, *configs], usage, fits=fits))
    for (config, _), each in zip(narrowed, plans, strict=True):
        if (lineage := each.spec.lineage) and lineage.source:
            remarks.append(lineage.remark(each.name))
            if not each.has_model and unchecked_weights(config, lineage.source):
                remarks.append(
                    "That store's images are gone, so your code's weights are not checked"
                )
    if any(is_default(config.method.spec) for config in configs):
        remarks.insert(0, detector.in_words)
    supplies = lacking_supplies(path, plans, {config.name: config.method for config, _ in narrowed})
    command = run_command(source, as_list(solver), preset, as_lists(settings), wanted, model)
    return Sweep(
        path, plans, source, code, remarks, edit, supplies, () if config_names else command
    )


def _methods(store: Store | None) -> list[MethodSpec | None]:
    specs = (config.spec for config in (store.configs().values() if store else ()))
    return [
        MethodSpec(**spec.method) if spec.method else None for spec in specs if not spec.imported
    ]


def _remarks(configs: Sequence[Config], usage: Usage, *, fits: bool) -> Iterator[str]:
    for config in configs:
        for key, reason in config.idle.items():
            yield f"In {config.name}, {key} cannot act {reason}"
        if isinstance(network := config.method.descriptor, Embedding):
            yield f"{config.name} gets {network.input_in_words}"
        for stage in (config.method.score, config.method.cohort) if fits else ():
            if stage and (reason := stage.shortcoming(usage)):
                yield f"{config.name} {reason}"
    for config in configs if usage.has_eyed_faces else ():
        if (spec := config.method.spec).searches_eyed:
            name = spec.parts["detector"].name
            yield f"{config.name} leaves the given eyes unused, and searches with detector={name}"
    searching = (config for config in configs if config.method.spec.searches_unplaced)
    for name in dict.fromkeys(config.method.spec.parts["detector"].name for config in searching):
        yield f"With detector={name}, every face without a box or eyes is searched for"


def plan_resume(
    store: PathLike,
    data: PathLike | None,
    solvers: Sequence[Named] = (),
    settings: Mapping[str, Any] | None = None,
) -> Sweep:
    opened = finish_update(Store(store).require_faces())
    code = named_code(solvers, settings, [config.spec for config in opened.configs().values()])
    plans = planning.plan_resume(opened, data_folder(data), code)
    supplies = lacking_supplies(opened.path, plans, named={})
    return Sweep(opened.path, plans, Source(opened.manifest), code, supplies=supplies)


def execute(
    sweep: Sweep, options: ClusterOptions, *, quiet: bool = False, by: str | None = None
) -> bool:
    """Run a sweep and print its main figures. Returns whether no image or pair failed."""
    if not quiet:
        print("\n".join(sweep.opening_lines()), flush=True)
    names, outcome = [plan.name for plan in sweep.plans], {}
    lines: list[str] = []
    cost = sum(plan.pairs_total + PAIRS_FOR_CONFIG for plan in sweep.plans)
    spares_figures = cost > MOST_REPEATED_PAIRS and not (
        sweep.update or any(p.has_work() for p in sweep.plans)
    )

    def summarise(store: Store) -> None:
        outcome.update(read_status(store, names))
        if not quiet:
            lines.extend([*failure_lines(outcome), *unfitted_lines(store, names)])
            lines.extend([NO_FIGURES] if spares_figures else _figure_lines(store, names, by))

    with reaching(sweep.path) if is_remote(sweep.path) else nullcontext():
        sweep.execute(options, Console(stderr=True, quiet=quiet), summarise, _import_analysis)
    if not quiet:
        print("\n".join(lines))
    return not (outcome["failed_images"] or outcome["pairs_failed"])


def _import_analysis() -> None:
    """It takes a second, which is free while the workers fit."""
    import_module("dfm.analysis.dataset")


def _figure_lines(store: Store, names: Sequence[str], by: str | None) -> Iterator[str]:
    from dfm.analysis.dataset import open_dataset
    from dfm.analysis.faces import crowded_lines, doubtful_lines
    from dfm.analysis.summary import closing_lines

    yield from crowded_lines(store, names)
    yield from doubtful_lines(store, names)
    yield from closing_lines(open_dataset(store, names, variables=("score", "status")), by)


def as_lists(given: Mapping[str, Any] | None) -> dict[str, list[Any]]:
    return {key: as_list(value) for key, value in (given or {}).items()}
