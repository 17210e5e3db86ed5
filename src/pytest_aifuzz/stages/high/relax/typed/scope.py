"""The state of one function body, or one branch, while it is being generated."""

from __future__ import annotations

from dataclasses import dataclass, field

from .....programs.relax import nodes as n


@dataclass
class Scope:
    """A body that is being written."""

    #: Where a new parameter goes. None allows only constants.
    parameters: dict[str, n.Type] | None
    #: The variables that may be used again.
    visible: dict[str, n.Type] = field(default_factory=dict)
    bindings: list[n.Binding] = field(default_factory=list)

    def inner(self) -> Scope:
        """Return the scope of a branch, which sees these variables and adds parameters to the same function."""
        return Scope(self.parameters, dict(self.visible))
