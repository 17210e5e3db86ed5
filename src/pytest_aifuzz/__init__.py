"""The engine behind `aifuzz`. Everything in this package is private and may change in any release."""

__all__: list[str] = []
