"""Reading a whole store to find damage, and making what is damaged pending again."""

import uuid
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path

from dfm.errors import DamagedStoreError
from dfm.store import location
from dfm.store.config import ConfigStore
from dfm.store.images import NOTES, PreparedImages
from dfm.store.root import Store
from dfm.store.schema import AXES, Status, Tile, is_unwritten

# Of a damaged archive. Its flags and sizes have no checksum, so a flipped bit can raise these.
UNREADABLE = (FileNotFoundError, zipfile.BadZipFile, ValueError, RuntimeError, EOFError)


@dataclass(frozen=True)
class Damage:
    what: str
    repair: Callable[[], None]
    hides_more: bool = False  # what depends on it cannot be read before it is repaired


def verify(store: Store, *, repair: bool = False) -> list[str]:
    """What is damaged. A repair first stops every driver of the store."""
    found = []
    for damage in _damage(store, repair):
        found.append(damage.what)
        if repair:
            damage.repair()
        elif damage.hides_more:
            break
    if repair:
        store.consolidate(always=True)
    return found


def _damage(store: Store, repair: bool) -> Iterator[Damage]:
    configs = list(store.configs().values())
    if repair:
        run_id = uuid.uuid4().hex
        configs = [config.take_over(config.run.renamed(run_id)) for config in configs]
    yield from _against_original(store.manifest_folder, store.first_digests, lambda: store.manifest)
    for config in configs:
        if config.has_model or (config.folder / "model" / location.ORIGINAL).exists():
            readers = config.load_model, config.known_tile
            yield from _against_original(config.folder / "model", *readers)
    for config in configs:
        if stale := config.stale_arrays(store.manifest):
            what = f"{config.name}: {', '.join(stale)} unlike the manifest"
            yield Damage(what, partial(config.follow, store.manifest))
        yield from _results(config)


def _against_original(folder: Path, *readers: Callable[[], object]) -> Iterator[Damage]:
    try:
        originals = location.originals(folder)
    except UNREADABLE:
        originals = {}
    if location.METADATA not in originals:
        for read in readers:
            read()  # raises, where both are damaged
        content = location.archive(folder, location.files_below(folder))
        write = partial(location.write, folder / location.ORIGINAL, content)
        yield Damage(f"{folder}: its spare copy is damaged", write)
    for name, content in originals.items():
        path = folder / name
        if not path.exists() or path.read_bytes() != content:
            write = partial(location.write, path, content)
            yield Damage(f"{path} is damaged", write, hides_more=True)


def _results(config: ConfigStore) -> Iterator[Damage]:
    probes, gallery = config.pairs["status"].shape
    blocks = {"probe": config.spec.blocks("probe", probes)}
    blocks["gallery"] = config.spec.blocks("gallery", gallery)
    lost: dict[str, list[slice]] = {axis: [] for axis in AXES}
    repairs = []
    for axis in AXES if config.has_model else ():
        for block in blocks[axis]:
            if reason := _fault(_check_images, config.images[axis], block):
                lost[axis].append(block)
                what = f"{config.name}, {axis} images {block.start} to {block.stop - 1}: {reason}"
                repairs.append(Damage(what, partial(config.images[axis].erase_block, block)))

    for tile in product(blocks["probe"], blocks["gallery"]):
        place = "{}, probes {} to {}, gallery {} to {}".format(
            config.name, *(end for side in tile for end in (side.start, side.stop - 1))
        )
        names = ("status", "has_field", "field", *config.spec.values)
        # Images that are prepared again may differ, so their pairs go first.
        if tile[0] in lost["probe"] or tile[1] in lost["gallery"]:
            yield Damage(f"{place}: its images", partial(config.pairs.erase, names, tile))
        elif reason := _fault(_check_values, config, tile):
            yield Damage(f"{place}: {reason}", partial(config.pairs.erase, names, tile))
        elif reason := _fault(_check_fields, config, tile):
            yield Damage(f"{place}: {reason}", partial(config.pairs.erase, names[1:3], tile))
    yield from repairs


def _fault(check: Callable[..., None], *arguments: object) -> str:
    try:
        check(*arguments)
    except DamagedStoreError as error:
        return str(error)
    return ""


def _check_images(images: PreparedImages, block: slice) -> None:
    status = images.read("status", block)
    failure, file, pixels = (images.read(name, block) != "" for name in NOTES)
    done, failed = status == Status.DONE, status == Status.FAILED
    if (done & ~(file & pixels)).any() or (failed & ~failure).any():
        raise DamagedStoreError(f"{images.folder} has lost its notes")
    for name in images.names:
        values = images.read(name, block)
        if is_unwritten(values[done]).any():
            raise DamagedStoreError(f"{images.folder / name} has lost a chunk")


def _check_values(config: ConfigStore, tile: Tile) -> None:
    done = config.pairs.read("status", tile) == Status.DONE
    for name in config.spec.values:
        config.read_finished(name, tile)
    if done.any() and (done & (config.image_statuses(tile) != Status.DONE)).any():
        raise DamagedStoreError(f"{config.folder} has lost the status of some images")


def _check_fields(config: ConfigStore, tile: Tile) -> None:
    kept = config.pairs.read("has_field", tile)
    if kept.any() and is_unwritten(config.pairs.read("field", tile)[kept]).all((1, 2, 3)).any():
        raise DamagedStoreError(f"{config.folder / 'field'} has lost a chunk")
