"""The engine behind `aifuzz`. Everything in this package is private and may change in any release.

That holds for names without an underscore too. Import what is public from `aifuzz`, and never from here.
"""

__all__: list[str] = []
