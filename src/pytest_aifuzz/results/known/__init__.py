"""Known issues: the bugs in `aifuzz-known.toml`, which should not turn CI red. Nothing here loads NumPy."""

from .file import append, read, text_of
from .issue import Issue, check_versions
from .packing import pack, unpack
from .selection import IssueSelection

__all__ = ["Issue", "IssueSelection", "append", "check_versions", "pack", "read", "text_of", "unpack"]
