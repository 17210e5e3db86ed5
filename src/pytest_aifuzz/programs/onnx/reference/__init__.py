"""The reference for one node: what it computes, and whether that is the only right answer."""
