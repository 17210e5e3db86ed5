"""The format "chain": a list of steps such as `add 3` and `div 4`, applied in turn to a vector of integers."""

from aifuzz.formats import FormatEntry

ENTRY = FormatEntry(
    name="chain",
    implementation="aifuzz_toy.format:Chain",
    filename="program.chain",
    suffixes=(".chain",),
    generators={"high": "aifuzz_toy.generator:ChainGenerator"},
)
