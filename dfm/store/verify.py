"""Reading a whole store to find damage, and making what is damaged pending again."""

import json
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from dfm.data.names import some_of, to_system
from dfm.errors import DamagedStoreError
from dfm.store import arrays, location
from dfm.store.cells import cells_of
from dfm.store.config import ConfigStore
from dfm.store.frozen import SharedStates, read_frozen
from dfm.store.images import NOTES, PreparedImages
from dfm.store.packs import SharedImages, check_file
from dfm.store.revising import finish_update
from dfm.store.root import MANIFEST, Store
from dfm.store.schema import AXES, PAIR_DIMENSIONS, SHARED, Status, Tile, is_unwritten

_PLURALS = {"probe": "probes", "gallery": "gallery", "pair": "pairs"}


@dataclass(frozen=True)
class Damage:
    what: str
    repair: Callable[[], None]
    hides_more: bool = False  # what depends on it cannot be read before it is repaired


def verify(store: Store, *, repair: bool = False) -> list[str]:
    """What is damaged. A repair of any damage first stops every driver of the store."""
    found = []
    if repair:
        store = finish_update(store)
    # A sound store's drivers are left alone.
    repair = repair and next(_damage(store, repair=False), None) is not None
    for damage in _damage(store, repair):
        found.append(damage.what)
        if repair:
            damage.repair()
        elif damage.hides_more:
            break
    if repair:
        for config in store.configs().values():
            arrays.consolidate(config.folder)
        store.consolidate(always=True)
    return found


def _damage(store: Store, repair: bool) -> Iterator[Damage]:
    yield from _against_listing(store.path)
    configs = list(store.all_configs().values())
    if repair:
        run_id = uuid.uuid4().hex
        configs = [config.take_over(config.run.renamed(run_id)) for config in configs]
    yield from _against_original(store.manifest_folder, store.first_digests, lambda: store.manifest)
    store.configs()  # raises in the middle of an update
    for config in configs:
        for name in config.arrays_with_lost_chunks():
            yield Damage(f"{config.folder / name} has lost a chunk", config.forget_chunk_counts)
        if repair:
            config.forget_chunk_counts()  # the repairs delete chunks
        yield from _model(config)
    yield from _shared_states(SharedStates(store.path / SHARED), configs)
    for path in SharedImages(store.path / SHARED).all_files():
        if reason := _fault(check_file, path):
            yield Damage(reason, partial(location.remove_group, path.parent))
    for config in configs:
        if stale := config.stale_arrays(store.manifest):
            what = f"{config.name}: {', '.join(stale)} unlike the manifest"
            yield Damage(what, partial(config.sync_with_manifest, store.manifest))
        yield from _results(config)


def _against_listing(root: Path) -> Iterator[Damage]:
    """The root lists all metadata. Manifests and models have their spare copies instead."""
    lost = {}
    for name, metadata in arrays.consolidated(root).items():
        top, *below = name.split("/")
        has_spare = top == MANIFEST or below[:1] == ["model"]
        if not has_spare and _fault(arrays.read_metadata, root / to_system(name)):
            lost[name] = metadata

    def restore() -> None:
        for name in sorted(lost, reverse=True):  # a group after its members
            metadata = {k: v for k, v in lost[name].items() if k != "consolidated_metadata"}
            path = root / to_system(name) / location.METADATA
            location.write(path, json.dumps(metadata).encode())

    if lost:
        what = f"{root} has lost the {location.METADATA} of {some_of(sorted(lost))}"
        yield Damage(what, restore, hides_more=True)


def _model(config: ConfigStore) -> Iterator[Damage]:
    folder = config.folder / "model"
    if arrays.is_group(folder) or location.spare_copy(folder):
        yield from _against_original(
            folder, partial(read_frozen, folder), partial(read_frozen, folder, "known")
        )
    elif reason := _fault(lambda: config.has_model):
        # A model that is fitted again may differ, so nothing that came from this one can stay.
        yield Damage(reason, config.start_again, hides_more=True)


def _shared_states(states: SharedStates, configs: Sequence[ConfigStore]) -> Iterator[Damage]:
    users: dict[Path, list[ConfigStore]] = defaultdict(list)
    for config in configs:
        for key in config.model.shared_groups if config.has_model else ():
            users[states.folder / key].append(config)

    def drop(folder: Path) -> None:
        """A state that is fitted again may differ, so nothing that came from this one can stay."""
        for config in users[folder]:
            config.start_again()
        location.remove_group(folder)

    for folder in sorted({*users, *states.all_folders()}):
        if not location.spare_copy(folder) and (reason := _fault(read_frozen, folder)):
            yield Damage(reason, partial(drop, folder), hides_more=True)
        else:
            yield from _against_original(folder)


def _against_original(folder: Path, *readers: Callable[[], object]) -> Iterator[Damage]:
    originals = location.spare_copy(folder)
    if not originals:
        for read in readers:
            read()  # raises, where both are damaged
        content = location.archive(folder, location.files_below(folder))
        write = partial(location.write, folder / location.ORIGINAL, content)
        yield Damage(f"{folder}: its spare copy is damaged", write)
    for name, content in originals.items():
        path = folder / name
        if not location.exists(path) or location.read(path) != content:
            write = partial(location.write, path, content)
            yield Damage(f"{path} is damaged", write, hides_more=True)


def _results(config: ConfigStore) -> Iterator[Damage]:
    lost = {axis: np.zeros(config.length(axis), bool) for axis in AXES}
    repairs = []
    for axis in AXES if config.has_model else ():
        for block in config.spec.image_blocks(axis, config.length(axis)):
            if reason := _fault(_check_images, config.images[axis], block):
                lost[axis][block] = True
                what = f"{config.name}, {axis} images {block.start} to {block.stop - 1}: {reason}"
                repairs.append(Damage(what, partial(config.images[axis].erase_block, block)))

    for tile in config.spec.tiles(config.shape):
        sides = zip(config.spec.dimensions, tile, strict=True)
        spans = (f"{_PLURALS[name]} {side.start} to {side.stop - 1}" for name, side in sides)
        place = ", ".join([config.name, *spans])
        names = config.spec.pair_arrays
        # Images that are prepared again may differ, so their pairs go first.
        images = zip(PAIR_DIMENSIONS, config.layout.places(tile), strict=True)
        if any(lost[axis][places].any() for axis, places in images):
            yield Damage(f"{place}: its images", partial(config.results.erase, names, tile))
        elif reason := _fault(_check_values, config, tile):
            yield Damage(f"{place}: {reason}", partial(config.results.erase, names, tile))
        elif reason := _fault(_check_fields, config, tile):
            yield Damage(f"{place}: {reason}", partial(config.results.erase, names[1:3], tile))
    yield from repairs


def _fault(check: Callable[..., object], *arguments: object) -> str:
    try:
        check(*arguments)
    except DamagedStoreError as error:
        return str(error)
    return ""


def _check_images(images: PreparedImages, block: slice) -> None:
    for name in NOTES:
        images.notes(name, block)
    done = images.read("status", block) == Status.DONE
    for name in images.names:
        values = images.read(name, block)
        if is_unwritten(values[done]).any():
            raise DamagedStoreError(f"{images.folder / name} has lost a chunk")
    if done.any():
        images.check_shared(block.start + np.flatnonzero(done))


def _check_values(config: ConfigStore, tile: Tile) -> None:
    done = config.statuses(tile) == Status.DONE.value
    for name in config.spec.values:
        config.results.read_finished(name, tile)
    if config.spec.imported or not done.any():
        return
    if any((done & (status != Status.DONE)).any() for status in config.image_statuses(tile)):
        raise DamagedStoreError(f"{config.folder} has lost the status of some images")


def _check_fields(config: ConfigStore, tile: Tile) -> None:
    config.results.take_written("field", cells_of(tile, config.results.read("has_field", tile)))
