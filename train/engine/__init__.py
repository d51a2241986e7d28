"""The training loop, and the little of it that differs between TensorFlow and JAX."""
