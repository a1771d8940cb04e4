"""Building the data sets from their public sources."""
