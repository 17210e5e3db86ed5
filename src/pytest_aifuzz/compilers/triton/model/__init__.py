"""A model of a GPU, which runs a kernel's final LLVM IR on the CPU.

`translation` leaves ordinary instructions to llvmlite, and turns each of the others into a *trap*: a place where a
thread stops with its operands in a record. `threads` runs each thread as a coroutine up to its next trap. `machine`
then carries the instruction out with NumPy, for all threads of a warp at once, by the tables in `nvidia`, `ptx` and `amd`.

All of it goes into reproducers, so it imports only names, and those must not clash.
"""
