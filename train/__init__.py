"""Stores to models, metrics, reports and predictions. Importing this does not import Keras."""

import os

os.environ.setdefault("KERAS_BACKEND", "tensorflow")
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
# oneDNN is off by default on AMD, and faster there too. Under JAX it would only announce itself.
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0" if os.environ["KERAS_BACKEND"] == "jax" else "1")
