"""torch as the engine sees it."""

from ..calls.format import Calls


class Torch(Calls):
    """The format of single calls of torch."""

    absolute = "torch.abs"
