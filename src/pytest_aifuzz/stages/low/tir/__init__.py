"""Stage low on TIR: seed kernels, edited and scheduled so that a low-level pass has work to do."""
