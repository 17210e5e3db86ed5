"""A graph that knows the value of every tensor in it, and the ways to change one."""
