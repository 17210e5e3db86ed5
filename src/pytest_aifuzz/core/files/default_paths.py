"""The usual names of a project's files."""

DIRECTORY = ".aifuzz"
KNOWN = "aifuzz-known.toml"
#: In place of a file of known issues, this word names those that come with the package.
PUBLISHED = "published"
