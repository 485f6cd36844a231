"""One offline HTML page about a fitted model."""
