"""The statistics and plot elements that are computed from the table of ratings."""
