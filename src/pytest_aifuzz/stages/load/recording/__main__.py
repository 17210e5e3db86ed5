"""Records one built-in source: `LIBRARY SOURCE SPOOL`."""

import sys
import warnings
from importlib import import_module
from pathlib import Path

from ....core.files.spool import Spool

library, source, path = sys.argv[1:]
warnings.simplefilter("ignore")
try:
    getattr(import_module(f".{library}", __package__), source)(Spool(Path(path)))
except ModuleNotFoundError as error:
    if not (error.name or library).startswith(library):
        sys.exit(f"{error.name} is not installed; install it, or the extra {library!r} of pytest-aifuzz")
    sys.exit(f"a private API of {library} has moved: {error}")
except (ImportError, AttributeError, TypeError) as error:
    sys.exit(f"a private API of {library} has moved: {error!r}")
