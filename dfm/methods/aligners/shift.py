"""The aligner that leaves gallery faces alone, and lays each probe on their mean."""

from collections.abc import Sequence

from dfm.faces import mean_face
from dfm.faces.face import Face
from dfm.faces.framing import Side
from dfm.methods.contracts import Aligner
from dfm.methods.image_values import Alignment, Role
from dfm.methods.settings import Settings
from dfm.named_arrays import Arrays


class ShiftSettings(Settings):
    move: bool = True  # if not, only the visible side is found


class ShiftAligner(Aligner[ShiftSettings]):
    """Finds each probe's visible side, and shifts and scales it onto the mean face."""

    settings_type = ShiftSettings
    depends_on_role = True

    def fit(self, faces: Sequence[Face]) -> Arrays:
        return mean_face.fit_alignment(faces)

    def align(self, faces: Sequence[Face], role: Role) -> list[Alignment]:
        if role == "gallery":
            return [Alignment(face.placement) for face in faces]
        found = mean_face.align(faces, self.state)
        placed = found.faces if self.settings.move else faces
        return [
            Alignment(face.placement, Side(side))
            for face, side in zip(placed, found.sides, strict=True)
        ]
