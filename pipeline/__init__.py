"""From a source of tiles to stores and a split. Nothing here imports Keras or knows a model."""
