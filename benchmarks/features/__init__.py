"""The cost of each feature, through Python and the command line, relative to a basic job."""
