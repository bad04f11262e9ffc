"""Something to try the product on."""

import os
from collections.abc import Sequence
from pathlib import Path

from dfm.errors import InputError
from dfm.files import staged_folder
from dfm.store.location import is_vacant
from dfm.synthetic.heads import Pose, write_heads

YAWS = (-45, -20, 20, 45)


def rendered_heads(
    folder: str | os.PathLike[str], people: int = 12, *, pitches: Sequence[float] = (0,)
) -> Path:
    """Write a synthetic database, unless it is there already.

    Each person has a frontal gallery image, and probes at yaws of -45, -20, 20 and 45 degrees.

    Parameters
    ----------
    folder
        Where the images go.
    people
        How many there are.
    pitches
        In degrees. Each has a probe at each yaw.

    Returns
    -------
    pathlib.Path
        The manifest.

    Examples
    --------
    >>> dfm.rendered_heads("few", people=2).name
    'faces.csv'
    """
    path = Path(folder).expanduser().resolve()
    poses = [Pose(yaw, pitch) for pitch in pitches for yaw in YAWS]
    if is_vacant(path):
        with staged_folder(path) as staged:
            write_heads(staged, people, poses)
    counts = [len(list(path.glob(pattern))) for pattern in ("faces.csv", "*-0.png", "0000-*.png")]
    if counts != [1, people, 1 + len(poses)]:
        raise InputError(
            f"{path} holds something other than {people} rendered people in these poses"
        )
    return path / "faces.csv"
