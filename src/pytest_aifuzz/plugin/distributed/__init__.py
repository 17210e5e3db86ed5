"""The link between xdist's workers and its controller."""
