"""torch as the engine sees it."""

from ...core.format import Format
from ..calls.format import Calls

FORMAT: Format = Calls("torch", "torch.abs")
