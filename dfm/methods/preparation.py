"""The work on each image: finding, aligning and describing its face."""

from collections.abc import Iterable, Sequence
from functools import lru_cache, partial

import numpy as np

from dfm.data.images import Grey, pixel_digest
from dfm.errors import ImageError
from dfm.faces.face import Cue, Face
from dfm.methods.contracts import Failure
from dfm.methods.image_results import Failures, ImageResults, all_at_once, one_by_one
from dfm.methods.image_values import AlignedFace, Alignment, Crop, Detection, Role, SourceImage
from dfm.methods.keys import ResultKeys
from dfm.methods.pipeline import Pipeline, View
from dfm.methods.spec import Part
from dfm.named_arrays import Arrays, stack

PIXELS = "pixels_sha256"


def without(images: Iterable[SourceImage], failures: Failures) -> list[SourceImage]:
    return [image for image in images if image not in failures]


class Preparation:
    """`locate`, `align` and `describe` each do what is lacking so far, and give the failures."""

    def __init__(
        self, pipeline: Pipeline, results: ImageResults, keys: ResultKeys | None = None
    ) -> None:
        self.pipeline, self.results = pipeline, results
        self.keys = keys or ResultKeys(pipeline)

    def locate(self, images: Sequence[SourceImage]) -> Failures:
        failures: Failures = {}
        for key in dict.fromkeys(map(self._faces_key, images)):
            alike = [image for image in images if self._faces_key(image) == key]
            failures |= self.results.require(key, alike, one_by_one(self._locate))
            unread = [image for image in without(alike, failures) if not image.pixels_sha256]
            for image, found in zip(unread, self.results.get(key, unread), strict=True):
                image.pixels_sha256 = found[PIXELS].tobytes().hex()
        return failures

    def adopt(self, image: SourceImage, face: Face) -> None:
        """Take a face as found, for an image that has no address."""
        key = self._faces_key(image)
        self.results.faces[key, image] = face
        self.results.require(key, [image], lambda _: [{PIXELS: np.zeros(0, np.uint8)}])

    def align(self, images: Sequence[SourceImage], role: Role) -> Failures:
        def align(faces: list[Face]) -> list[Arrays | Failure]:
            aligned = self.pipeline.aligner.align(faces, role)
            return list(map(self._judged, faces, aligned, strict=True))

        compute = all_at_once(self.face, align)
        failures = self.locate(images)
        key = self.keys.alignments(role)
        return failures | self.results.require(key, without(images, failures), compute)

    def describe(
        self, images: Sequence[SourceImage], view: View, parts: Sequence[Part] | None = None
    ) -> Failures:
        """By all the method's descriptors, unless some `parts` are named."""
        failures = self.align(images, view.role)
        usable = without(images, failures)
        keys = {part: self.keys.descriptions(part, view) for part in self._parts(parts)}
        lacking = {image for key in keys.values() for image in self.results.lacking(key, usable)}
        self.results.get(self.keys.alignments(view.role), list(lacking))  # in one read
        descriptors = self.pipeline.descriptors
        size = max(descriptors[part].batch for part in keys)
        crop = lru_cache(maxsize=size)(partial(self._crop, view=view))
        for start in range(0, len(usable), size):
            for part, key in keys.items():
                batch = without(usable[start : start + size], failures)
                compute = all_at_once(crop, descriptors[part].describe_all)
                failures |= self.results.require(key, batch, compute)
        return failures

    def arrays(
        self, images: Sequence[SourceImage], view: View, parts: Sequence[Part] | None = None
    ) -> Arrays:
        """Of images that have been described, with a row for each."""
        found: Arrays = {}
        for part in self._parts(parts):
            found |= stack(self.results.get(self.keys.descriptions(part, view), images))
        return found

    def face(self, image: SourceImage) -> Face:
        """Of a located image. If an earlier task located it, it is decoded again."""
        key = self._faces_key(image)
        if (key, image) not in self.results.faces:
            (found,) = self.results.get(key, [image])
            detection = Detection.from_arrays(found) if self.pipeline.searches(image) else None
            self.results.faces[key, image] = _face_in(image.read(), image, detection)
        return self.results.faces[key, image]

    def aligned(self, image: SourceImage, role: Role) -> AlignedFace:
        (stored,) = self.results.get(self.keys.alignments(role), [image])
        found, alignment = self.face(image), Alignment.from_arrays(stored)
        return AlignedFace(
            label=image.label,
            role=role,
            found=found,
            face=self.pipeline.aligner.show(found, alignment),
            alignment=alignment,
            frame=self.pipeline.frame,
        )

    def _parts(self, parts: Sequence[Part] | None) -> Sequence[Part]:
        return list(self.pipeline.descriptors) if parts is None else parts

    def _faces_key(self, image: SourceImage) -> str:
        return self.keys.faces(searched=self.pipeline.searches(image))

    def _locate(self, image: SourceImage) -> Arrays:
        pixels, detection = image.read(), None
        image.pixels_sha256 = pixel_digest(pixels)
        if self.pipeline.searches(image):
            detection = self.pipeline.detector.find(pixels, image.colours)
        self.results.faces[self._faces_key(image), image] = _face_in(pixels, image, detection)
        found = {PIXELS: np.frombuffer(bytes.fromhex(image.pixels_sha256), np.uint8)}
        return found | (detection.as_arrays() if detection else {})

    def _judged(self, face: Face, alignment: Alignment | Failure) -> Arrays | Failure:
        if not isinstance(alignment, Alignment):
            return alignment
        doubted = self.pipeline.aligner.doubted(face, alignment)
        if doubted and self.pipeline.detector.denies([doubted, face]):
            is_whole = face.cue == Cue.BOX and face.origin.box is None
            advice = "give a box or --detect" if is_whole else "check its place"
            return ImageError(f"its crop holds no face: {advice}, or --set require_face=false")
        return alignment.as_arrays()

    def _crop(self, image: SourceImage, view: View) -> Crop:
        pipeline, aligned = self.pipeline, self.aligned(image, view.role)
        context, border = pipeline.solver.context, pipeline.border
        return Crop(
            pixels=pipeline.frame.crop(aligned.face, view.margin + context + border),
            margin=view.margin,
            context=context,
            border=border,
            blurs=pipeline.solver.blurs,
            source=aligned,
        )


def _face_in(pixels: Grey, image: SourceImage, detection: Detection | None) -> Face:
    if detection is not None:
        return detection.face_in(pixels, image.colours)
    return Face.given(pixels, image.box, image.points).seen_in(image.colours)
