"""The calls into each optimiser. A driver imports only the standard library at its top, and defines:

- `load()`: import the optimiser without running it, and return the versions, its own first;
- `passes(trivial)`: the names that may be disabled, given a trivial model to try the optimiser on;
- `optimise(model)`: call the optimiser as its users do. This function is copied into reproducers;
- `run(program, disabled, trace)`: return the optimised model, as bytes like `program`;
- `folds()`: the model, inputs and outputs of each piece that the last `run` had another library compute.

While that library computes, the phase is `core.context.UNOPTIMISED_RUN`, in which a crash is no finding.
"""
