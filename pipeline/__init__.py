"""Files to stores, groups and splits. Nothing here imports Keras or `train`."""
