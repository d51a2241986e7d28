"""One file per stage that builds stores. Each defines one `StoreRecipe`."""
