"""Generates whole torch programs. All but `generator` and `catalogue` import torch, and run in the helper process."""
