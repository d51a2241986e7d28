"""The store format, the builder that fills stores, and what each store holds."""
