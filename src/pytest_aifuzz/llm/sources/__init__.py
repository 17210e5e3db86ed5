"""What is known about TVM's operators and passes without a model: from its documentation, its tests, and probes."""
