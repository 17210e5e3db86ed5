"""Decides whether what came out of a compiler or a pass is wrong. `verdicts` turns that into the verdict of a case."""
