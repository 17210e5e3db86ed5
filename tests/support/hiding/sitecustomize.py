"""With this folder on PYTHONPATH, the modules that HIDDEN_MODULES lists look as if they were not installed."""

import os
import sys

sys.modules.update(dict.fromkeys(os.environ.get("HIDDEN_MODULES", "").split()))
