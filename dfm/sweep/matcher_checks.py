"""What workers do for a user's matcher alone, since it may fail on any image or change unseen."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from dfm.errors import ImageError, InputError, MatcherError
from dfm.faces.face import Face
from dfm.methods.base import Arrays, Fault, stack
from dfm.methods.plugins import MatcherFaultError, Plugin
from dfm.store.config import ConfigStore
from dfm.store.schema import Axis
from dfm.sweep.isolation import matcher_error
from dfm.sweep.loading import ImageFile, load_face

MOST_FAULTS = 3  # on images from all over the manifest: by then the fault is the matcher's
SHAPE_SAMPLES = 5  # images that are prepared once two differ in shape, to find the usual one
# Of the largest feature. A network's sums differ between CPUs by about a hundredth of this.
FEATURE_TOLERANCE = 1e-4


def prepare_checked(plugin: Plugin, face: Face, axis: Axis, known: Arrays | None) -> Arrays:
    """One image's arrays. It fails here if it cannot be scored against any `known` image."""
    prepared = plugin.prepare([face], axis, {})
    if known is not None and _shape(prepared) != _shape(known):
        unlike = f"prepared the shape {_shape(prepared)}, and {_shape(known)} for other images"
        raise MatcherFaultError(Fault(unlike))
    if not plugin.scores_pairs:
        return prepared
    others, first = known or prepared, np.zeros(1, np.intp)
    for n in range(len(others["features"])):
        if axis == "gallery":
            found = plugin.match(prepared, others, (first, first + n), {}, fields=False)
        else:
            found = plugin.match(others, prepared, (first + n, first), {}, fields=False)
        if not found.faults:
            return prepared
    raise MatcherFaultError(found.faults[0])


def _shape(prepared: Arrays) -> tuple[int, ...]:
    return tuple(prepared["features"].shape[1:])


def joined(rows: Sequence[Arrays]) -> Arrays:
    """From the arrays of single images."""
    return stack([{name: array[0] for name, array in row.items()} for row in rows])


@dataclass(frozen=True)
class KnownImages:
    labels: list[str]
    prepared: Arrays


def choose_known_images(
    plugin: Plugin, labels: Sequence[str], load: Callable[[str], Face | None], count: int
) -> KnownImages:
    """Some images that the matcher can use. A fault on every one that is tried stops the run."""
    usable: dict[str, Arrays] = {}
    faults: dict[str, Fault] = {}
    refusal = ""
    for label in _spread(labels):
        shapes = set(map(_shape, usable.values()))
        if (
            len(usable) >= (count if len(shapes) == 1 else SHAPE_SAMPLES)
            or len(faults) == MOST_FAULTS
        ):
            break
        try:
            if (face := load(label)) is not None:
                usable[label] = prepare_checked(plugin, face, "gallery", None)
        except MatcherFaultError as error:
            faults[label] = error.fault
        except ImageError as error:
            refusal = f"; {label}: {error}"
    if not usable and faults:
        what = f"{plugin.name} fails on every image that was tried ({', '.join(faults)})"
        raise matcher_error(what, next(iter(faults.values())))
    if not usable:
        raise InputError(f"no image to fit the model on can be used{refusal}")
    chosen = (_of_the_usual_shape(plugin, usable) * count)[:count]
    return KnownImages(chosen, joined([usable[label] for label in chosen]))


def _of_the_usual_shape(plugin: Plugin, usable: Mapping[str, Arrays]) -> list[str]:
    """One image may be the odd one out. With more, the matcher's shapes simply vary."""
    shapes = {label: _shape(prepared) for label, prepared in usable.items()}
    ((usual, count),) = Counter(shapes.values()).most_common(1)
    if count < len(shapes) - 1 or count == 1 < len(shapes):
        found = ", ".join(f"{shape} for {label}" for label, shape in shapes.items())
        raise MatcherError(
            f"{plugin.name} must prepare the same shape for every image, not {found}"
        )
    return [label for label, shape in shapes.items() if shape == usual]


def _spread(labels: Sequence[str]) -> Iterator[str]:
    """The first, the last, the middle one, then the rest: neighbours often share a fault."""
    return iter(dict.fromkeys([labels[0], labels[-1], labels[len(labels) // 2], *labels]))


def check_known_features(plugin: Plugin, config: ConfigStore, files: Sequence[ImageFile]) -> None:
    """Prepare the known tile's images again. No version shows a changed import or weights."""
    stored, model = config.known_tile()["gallery-features"], config.load_model()
    for file, before in zip(files, stored, strict=False):
        face, _ = load_face(file, model)
        try:
            now = None if face is None else plugin.prepare([face], "gallery", model)["features"][0]
        except MatcherFaultError as error:
            raise matcher_error(
                f"{plugin.name} now fails on {file.entry.label}", error.fault
            ) from None
        except ImageError:
            now = None
        allowed = FEATURE_TOLERANCE * np.abs(before).max()
        if now is None or now.shape != before.shape or np.abs(now - before).max() > allowed:
            raise InputError(
                f"{plugin.name} no longer prepares {file.entry.label} as it did for {config.name}. "
                "Its code, a module that it imports or its weights have changed, or it draws "
                "random numbers: restore it, or use a new store"
            )
    now_digests = plugin.source_digests()
    for module, digest in config.source_digests().items():
        if now_digests.get(module, digest) != digest:
            raise InputError(
                f"the module {module}, which {plugin.name} imports, has changed since "
                f"{config.name} was begun: restore it, or use a new store"
            )
