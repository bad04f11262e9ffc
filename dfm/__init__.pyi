# lazy_loader reads these imports at run time, and takes only relative ones.
from .api.demo import rendered_heads as rendered_heads
from .api.importing import import_scores as import_scores
from .api.pairs import Match as Match
from .api.pairs import match as match
from .api.points import landmarks as landmarks
from .api.reproducing import reproduce as reproduce
from .api.sweeps import open as open
from .api.sweeps import resume as resume
from .api.sweeps import run as run
from .api.sweeps import status as status
from .api.sweeps import verify as verify
from .errors import DfmError as DfmError
from .errors import InputError as InputError

__version__: str
