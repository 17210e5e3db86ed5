"""Model-written programs that make one of Inductor's rewrites or fusions fire. `catalogue.PATTERNS` says which.

Each is plain torch code, which a `Builder` records.
"""

from .algebra import *  # noqa: F403
from .attention import *  # noqa: F403
from .fusion import *  # noqa: F403
from .split_cat import *  # noqa: F403
from .weights import *  # noqa: F403
