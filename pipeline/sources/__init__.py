"""Where tiles come from: folders and zips, and the images in them."""
