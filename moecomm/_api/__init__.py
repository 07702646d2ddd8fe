"""From scenarios to results and their files. The commands and the Python calls share it."""
