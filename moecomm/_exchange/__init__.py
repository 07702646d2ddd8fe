"""`Exchange`: dispatch and combine as a program calls them, over any protocol."""
