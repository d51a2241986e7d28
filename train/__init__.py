"""From stores to models, metrics and reports. Importing this does not import Keras."""
