"""The aligner that does nothing."""

from collections.abc import Sequence

from dfm.faces.face import Face
from dfm.methods.contracts import Aligner
from dfm.methods.image_values import Alignment, Role
from dfm.methods.settings import Settings


class Unmoved(Aligner[Settings]):
    """Leaves every face where the manifest or the detector put it."""

    def align(self, faces: Sequence[Face], role: Role) -> list[Alignment]:
        return [Alignment(face.placement) for face in faces]
