"""With this folder on PYTHONPATH, torch and Keras look as if they were not installed."""

import sys

sys.modules.update(torch=None, keras=None)
