"""Reading what the user has: folders and zips, images, folder layouts and label tables."""
