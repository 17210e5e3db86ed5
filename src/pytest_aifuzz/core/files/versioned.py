"""The version that every stored format carries."""

import msgspec


class Versioned(msgspec.Struct):
    """It is decoded first, since the rest of a newer file may look damaged."""

    schema: int


class Newer(ValueError):
    """A file that a later release wrote."""


def require_known(schema: int, newest: int) -> None:
    if schema > newest:
        raise Newer(f"it has format {schema}, and needs a newer pytest-aifuzz")


def require_known_json(text: str, newest: int) -> None:
    require_known(msgspec.json.decode(text, type=Versioned).schema, newest)
