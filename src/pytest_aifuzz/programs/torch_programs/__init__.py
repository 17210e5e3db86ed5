"""Whole torch programs, which are the cases of stage high in the format torch.

`execution`, `recording`, `wide_run`, `objects` and `transforms` import torch. The others work on plain data, and have
`reference` run a program in the helper process.
"""
