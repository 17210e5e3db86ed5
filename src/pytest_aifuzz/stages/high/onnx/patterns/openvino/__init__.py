"""Patterns for the passes of OpenVINO."""
