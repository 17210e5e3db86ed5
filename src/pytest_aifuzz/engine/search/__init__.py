"""Chooses the next case of a run that is guided by coverage."""
