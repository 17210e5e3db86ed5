"""One call into torch or Keras as a program: what the two formats share."""
