"""torch as the engine sees it."""

from ..calls.format import CallFormat


class Torch(CallFormat):
    """The format of single calls of torch."""

    absolute = "torch.abs"
