"""The results of some images, each computed at most once: remembered, or found in a store."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Protocol

from dfm.errors import ImageError
from dfm.faces.face import Face
from dfm.methods.contracts import Failure, outcome_of
from dfm.methods.image_values import Address, SourceImage
from dfm.named_arrays import Arrays

MOST_HELD_BYTES = 2**26  # before results are stored; each time adds a file to each of their packs

Failures = dict[SourceImage, Failure]
Compute = Callable[[Sequence[SourceImage]], Sequence[Arrays | Failure]]


class StoredResults(Protocol):
    def holds(self, key: str, addresses: Sequence[Address]) -> set[Address]: ...

    def read(self, key: str, addresses: Sequence[Address]) -> Arrays: ...

    def add(self, key: str, results: Mapping[Address, Arrays]) -> None: ...


def one_by_one(compute: Callable[[SourceImage], Arrays]) -> Compute:
    return lambda images: [outcome_of(compute, image) for image in images]


def all_at_once[Given, Result](
    make: Callable[[Given], Result],
    compute: Callable[[list[Result]], Sequence[Arrays | Failure]],
) -> Callable[[Sequence[Given]], list[Arrays | Failure]]:
    """`compute` gets what `make` gives, for all the images on which that does not fail."""

    def both(images: Sequence[Given]) -> list[Arrays | Failure]:
        made = [outcome_of(make, image) for image in images]
        usable = [each for each in made if not isinstance(each, ImageError | OSError)]
        computed = iter(compute(usable) if usable else ())
        return [each if isinstance(each, ImageError | OSError) else next(computed) for each in made]

    return both


class ImageResults:
    """Several methods can share one, and then share all the work that they have in common."""

    def __init__(self, stored: StoredResults | None = None) -> None:
        self._stored = stored
        self._known: dict[str, dict[SourceImage, Arrays]] = defaultdict(dict)
        self._failures: dict[str, Failures] = defaultdict(dict)
        self._unsaved: dict[str, dict[Address, Arrays]] = defaultdict(dict)
        self._in_store: dict[str, dict[SourceImage, bool]] = defaultdict(dict)
        self._held_bytes = 0  # of the results that `save` would free
        self.faces: dict[tuple[str, SourceImage], Face] = {}  # by the key of where they are

    def lacking(self, key: str, images: Sequence[SourceImage]) -> list[SourceImage]:
        """Those that have neither this result nor a failure."""
        known, failures, in_store = self._known[key], self._failures[key], self._in_store[key]
        unknown = [
            image for image in dict.fromkeys(images) if image not in known and image not in failures
        ]
        unsought = {image: image.address for image in unknown if image not in in_store}
        addresses = [address for address in unsought.values() if address]
        held = self._stored.holds(key, addresses) if self._stored and addresses else set()
        in_store |= {image: address in held for image, address in unsought.items()}
        return [image for image in unknown if not in_store[image]]

    def require(self, key: str, images: Sequence[SourceImage], compute: Compute) -> Failures:
        """Compute what is lacking. Returns the images that have no result."""
        if lacking := self.lacking(key, images):
            for image, result in zip(lacking, compute(lacking), strict=True):
                if isinstance(result, ImageError | OSError):
                    self._failures[key][image] = result.with_traceback(None)  # it holds the pixels
                    continue
                self._known[key][image] = result
                self._held_bytes += sum(values.nbytes for values in result.values())
                if image.address is not None:
                    self._unsaved[key][image.address] = result
        return {
            image: self._failures[key][image] for image in images if image in self._failures[key]
        }

    def get(self, key: str, images: Sequence[SourceImage]) -> list[Arrays]:
        """Of images that have this result."""
        known = self._known[key]
        if to_read := [image for image in dict.fromkeys(images) if image not in known]:
            assert self._stored is not None
            found = self._stored.read(key, [image.address for image in to_read if image.address])
            self._held_bytes += sum(values.nbytes for values in found.values())
            for n, image in enumerate(to_read):
                known[image] = {name: rows[n] for name, rows in found.items()}
        return [known[image] for image in images]

    def save_if_large(self) -> None:
        if self._held_bytes > MOST_HELD_BYTES:
            self.save()

    def save(self) -> None:
        """Store all that is new, and free the memory of what can be read again."""
        if self._stored is None:
            return
        for key, results in self._unsaved.items():
            self._stored.add(key, results)
        self._unsaved.clear()
        self._held_bytes = 0
        for key, known in self._known.items():
            self._in_store[key] |= {image: image.address is not None for image in known}
            self._known[key] = {image: known[image] for image in known if image.address is None}
