"""From one failing case to one minimal, blamed, explained and identified bug. `steps` has the order of the steps."""
