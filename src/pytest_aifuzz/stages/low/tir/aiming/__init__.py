"""Makes the small kernels that TIR passes look for, from the classes of nodes that their code names."""
