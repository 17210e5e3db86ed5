"""torch programs."""
