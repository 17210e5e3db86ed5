"""What is installed: the entry points, the extras that are missing, and the names that come with the package."""
