"""The stores that need Keras. Each file defines one `StoreRecipe`, as in `pipeline/stores`."""
