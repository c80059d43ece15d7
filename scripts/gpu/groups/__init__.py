"""One module for each group of cases. Every module here is loaded, so a new group is a new file."""
