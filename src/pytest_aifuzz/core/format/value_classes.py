"""Classes of values that one weakness of a compiler gets wrong in many operators at once.

Each sentence is stored in findings and hashed into their ids, so it must never change.
"""

NARROWED_FLOATS = "float64 is computed in float32"
EMPTY_REDUCTION = "a reduction of no elements is wrong"
EMPTY_CONSTANTS = "empty constants are mishandled"
BEYOND_24_BITS = "integers beyond 24 bits are wrong"
BEYOND_32_BITS = "integers beyond 32 bits are wrong"
NO_WRAP_AROUND = "integers do not wrap around"
SATURATED = "infinity comes out as the largest finite value"
VALUE_CLASSES = frozenset(
    {
        NARROWED_FLOATS,
        EMPTY_REDUCTION,
        EMPTY_CONSTANTS,
        BEYOND_24_BITS,
        BEYOND_32_BITS,
        NO_WRAP_AROUND,
        SATURATED,
    }
)

# Each of these names one cause, whichever schedule step is blamed.
STEPPED_LOOPS = "schedule steps ignore the step of a loop"
IRREGULAR_LOOPS = "schedule steps ignore break and continue"
