"""The parts of a graph: nodes, their schemas, the bodies of control flow, and random tensors."""
