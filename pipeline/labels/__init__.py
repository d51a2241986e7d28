"""Each tile's class, patient and given subset, from its folders or a table."""
