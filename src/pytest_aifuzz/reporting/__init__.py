"""Findings and totals as text, scripts and JSON."""
