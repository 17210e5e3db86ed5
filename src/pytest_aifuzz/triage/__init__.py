"""From one failing case to one minimal, blamed, explained and identified bug. `pipeline` has the order of the steps."""
