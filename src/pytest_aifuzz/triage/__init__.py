"""From one failing case to one minimal, blamed and named bug."""
