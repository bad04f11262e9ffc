"""Each shared result's name in a store: a digest of the least that determines it."""

import hashlib
from collections.abc import Callable, Mapping
from typing import Any

from dfm.methods.image_values import Role
from dfm.methods.pipeline import Pipeline, View
from dfm.methods.spec import Part
from dfm.named_arrays import digest_of

DIGITS = 16  # hexadecimal: a store would need billions of results for two to meet
PLACED_FACES = "faces-placed"  # the manifest alone says where these are


def key_of(kind: str, *determinants: Any) -> str:
    return f"{kind}-{hashlib.sha256(repr(determinants).encode()).hexdigest()[:DIGITS]}"


class ResultKeys:
    """A key holds the fitted state of the stages before it, so ask only once they are fitted."""

    def __init__(self, pipeline: Pipeline, recorded: Mapping[str, str] | None = None) -> None:
        """A stored config goes on with the keys that it `recorded`."""
        self._pipeline = pipeline
        self.recorded = dict(recorded or {})
        # The digests of the modules of a user's stage, where its results are to be shared.
        self.sources: dict[Part, dict[str, str]] = {}

    def faces(self, *, searched: bool) -> str:
        if not searched:
            return PLACED_FACES
        return self._once("faces", lambda: key_of("faces", self.fitted("detector")))

    def alignments(self, role: Role) -> str:
        pipeline = self._pipeline

        def compute() -> str:
            faces = self.faces(searched=True), pipeline.spec.searches
            own_role = role if pipeline.aligner.depends_on_role else None
            return key_of("alignments", faces, self.fitted("aligner"), own_role)

        return self._once(f"alignments {role}", compute)

    def descriptions(self, part: Part, view: View) -> str:
        pipeline, descriptor = self._pipeline, self._pipeline.descriptors[part]

        def compute() -> str:
            crop = view.margin, pipeline.solver.context, pipeline.border
            return key_of(
                descriptor.array,
                self.alignments(view.role),
                pipeline.frame,
                self.fitted(part),
                crop if descriptor.depends_on_crop else None,
                pipeline.solver.blurs if descriptor.kind.has_blurred_layers else None,
                view.role if descriptor.depends_on_role else None,
            )

        return self._once(f"{part} {view.role} {view.margin}", compute)

    def unfitted(self, part: Part) -> str:
        spec = self._pipeline.spec.parts[part]
        sources = sorted(self.sources.get(part, {}).items())
        border = spec.user and spec.user.border
        return repr((spec.name, spec.version, sorted(spec.all_settings.items()), border, sources))

    def fitted(self, part: Part) -> str:
        return self.unfitted(part) + digest_of(self._pipeline.stages[part].state)

    def _once(self, name: str, compute: Callable[[], str]) -> str:
        if name not in self.recorded:
            self.recorded[name] = compute()
        return self.recorded[name]
