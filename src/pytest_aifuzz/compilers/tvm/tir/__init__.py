"""Schedules, builds and runs TIR programs with TVM."""
