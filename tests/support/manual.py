"""The README, CONTRIBUTING.md and the pages of docs/, as a Markdown renderer sees them."""

import re
import shlex
from typing import NamedTuple

from folders import ROOT
from markdown_it import MarkdownIt


class Block(NamedTuple):
    place: str
    language: str
    text: str


class Page:
    def __init__(self, path):
        self.path = path
        tokens = MarkdownIt().enable("table").parse(path.read_text())
        inline = [child for token in tokens for child in token.children or ()]
        self.blocks = [
            Block(f"{path.name}:{token.map[0] + 1}", token.info, token.content)
            for token in tokens
            if token.type in ("fence", "code_block")
        ]
        self.spans = [token.content for token in inline if token.type == "code_inline"]
        self.links = [token.attrs["href"] for token in inline if token.type == "link_open"]
        self.anchors = {
            re.sub(r"[^\w -]", "", tokens[number + 1].content.lower()).replace(" ", "-")
            for number, token in enumerate(tokens)
            if token.type == "heading_open"
        }


def commands(text):
    """The words of each simple command, without prompts and comments. Those that `git bisect` runs count too."""
    for line in text.splitlines():
        lexer = shlex.shlex(line.removeprefix("$ "), posix=True, punctuation_chars=";&|")
        lexer.whitespace_split = True
        words = []
        for word in (*lexer, ";"):
            if word not in (";", "&&", "||"):
                words.append(word)
            elif words[:5] == ["git", "bisect", "run", "sh", "-c"]:
                yield from commands(words[5])
                words = []
            elif words:
                yield [words[0].removeprefix(".venv/bin/"), *words[1:]]
                words = []


PAGES = {
    path: Page(path)
    for path in (ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/**/*.md")))
}
BLOCKS = [block for page in PAGES.values() for block in page.blocks]
