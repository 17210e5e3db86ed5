"""Takes the paths of a machine out of text that is stored or shared."""

from __future__ import annotations

import os
import re
import sys
import tempfile
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path

#: Top folders of Linux, macOS and CI runners, which may be missing on this machine.
_USUAL_TOPS = frozenset(
    {"Applications", "Library", "Users", "Volumes", "private"}
    | {"data", "home", "media", "mnt", "nix", "opt", "root", "scratch", "srv", "tmp", "usr", "var"}
    | {"__w", "builds", "github", "work", "workspace", "workspaces"}
)
#: A URL, a relative path and a quotient have a character before their slash. A compiler's -I and -L do not count.
_START = r"(?:(?<![\w.:/)\]}~-])(?:~|\.\.)?|(?<=\s-[IL])|(?<=\w:)(?!//)|file://)"
_WORD = r"""[^\s/\\'"`:;,<>|*?]+"""
#: The name of a folder may have spaces, but a word that ends like the name of a file or a sentence ends the path.
_FOLDER = rf"(?:(?!{_WORD}\.(?:[A-Za-z]\w*)?[)\],]? ){_WORD}(?:,? +|')(?!(?:~|\.\.|-[IL])/)){{0,6}}{_WORD}"
#: Between quotes, the name of a folder may have nearly any character.
_INSIDE = r"(?:(?!(?P=quote))[^/:\n])"
_QUOTED = rf"""(?P<quote>['"])(?P<quoted>/(?:{_INSIDE}+(?<! )(?<! -[IL])/)+)(?=[^/\n]*(?P=quote))"""
_WINDOWS_FOLDERS = re.compile(rf"(?<!\w)[A-Za-z]:(?:\\\\?|/(?!/))(?:{_FOLDER}(?:\\\\?|/))+")
_FILE = re.compile(r"[\w+-]+\.[A-Za-z]{1,7}\b")
_INSTALLED = re.compile(r".*/((?:site|dist)-packages/.*)")
_PLAIN = re.compile(r"(?:/[\w.+-]+)+/")


def without_paths(text: str, foreign: bool = True) -> str:
    """Shorten each absolute path: to a relative one in the working directory or an installed package, or to its last name.

    ONNX exporters call tensors `/encoder/layer.0/Add`, so a path must start with a folder that machines have. With
    `foreign`, it is enough that it ends in the name of a file, as the paths of a vendor's build machine do.
    """
    if "/" not in text and "\\" not in text:
        return text
    here, home = _here(), _home()

    def shorten(match: re.Match[str]) -> str:
        folders, quote = match["quoted"] or match["folders"], match["quote"] or ""
        if not (_is_local(match) or (foreign and _FILE.match(text, match.end()))):
            return match[0]
        if installed := _INSTALLED.fullmatch(folders):
            return quote + installed[1]
        if here and folders.startswith(f"{here}/"):
            return quote + folders.removeprefix(f"{here}/")
        return quote

    # The last name of these two would be that of the user or the project.
    for folder, short in ((here, "."), (home, "~")):
        if folder.count("/") > 1:
            text = re.sub(rf"(?<![\w./-]){re.escape(folder)}(?![\w/-]|\.\w| \S*/)", short, text)
    return _WINDOWS_FOLDERS.sub("", _paths(here, home).sub(shorten, text))


def without_unusual_folders(text: str) -> str:
    """Drop the folders of each path of this machine that has a space or another unusual character in them."""

    def drop(match: re.Match[str]) -> str:
        unusual = match["folders"] and _is_local(match) and not _PLAIN.fullmatch(match["folders"])
        return "" if unusual else match[0]

    return _paths(_here(), _home()).sub(drop, text) if "/" in text else text


def shareable_folder(folder: Path, here: Path) -> str:
    """Return the way from `here` to a finding's folder, or only `findings/ID` if it would say where the user lives."""
    folder, here, home = (
        Path(os.path.realpath(path)) for path in (here / folder, here, os.path.expanduser("~"))
    )
    common = Path(os.path.commonpath([folder, here]))
    enters_home = folder.is_relative_to(home) and not common.is_relative_to(home)
    if common == common.parent or enters_home:
        return os.path.join(*folder.parts[-2:])
    return os.path.relpath(folder, here)


def _here() -> str:
    """Return the working directory, or "" if it has been removed."""
    with suppress(OSError):
        return os.getcwd().rstrip("/")
    return ""


def _home() -> str:
    return os.path.expanduser("~").rstrip("/")


@lru_cache(maxsize=8)
def _paths(here: str, home: str) -> re.Pattern[str]:
    """Return the pattern for the folders of a path. Those that this process knows match whatever characters they have."""
    known = {folder.strip("/") for folder in (here, home, sys.prefix, sys.base_prefix, tempfile.gettempdir())}
    literals = map(re.escape, sorted(filter(None, known), key=len, reverse=True))
    return re.compile(rf"{_QUOTED}|{_START}(?P<folders>/(?:{'|'.join([*literals, _WORD])})/(?:{_FOLDER}/)*)")


def _is_local(match: re.Match[str]) -> bool:
    """Return whether a matched path starts as the paths of a machine do, and so is not the name of a tensor."""
    top = (match["quoted"] or match["folders"]).split("/")[1]
    return top in _tops() or _home().startswith(f"/{top}/") or match[0].startswith(("~", "..", "file:"))


@cache
def _tops() -> frozenset[str]:
    """Return the names of the folders at the top of this machine's file system, and of usual ones."""
    with suppress(OSError):
        return _USUAL_TOPS.union(os.listdir("/"))
    return _USUAL_TOPS
