"""Something to try the product on."""

import os
from pathlib import Path

from dfm.errors import InputError
from dfm.files import staged_folder
from dfm.store.location import is_vacant
from dfm.synthetic.heads import Pose, write_heads

YAWS = (-45, -20, 20, 45)


def rendered_heads(folder: str | os.PathLike[str], people: int = 12) -> Path:
    """Write a synthetic database, unless it is there already.

    Each person has a frontal gallery image, and probes at yaws of -45, -20, 20 and 45 degrees.

    Parameters
    ----------
    folder
        Where the images go.
    people
        How many there are.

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
    if is_vacant(path):
        with staged_folder(path) as staged:
            write_heads(staged, people, [Pose(yaw) for yaw in YAWS])
    if not (path / "faces.csv").exists() or len(list(path.glob("*-0.png"))) != people:
        raise InputError(f"{path} holds something other than {people} rendered people")
    return path / "faces.csv"
