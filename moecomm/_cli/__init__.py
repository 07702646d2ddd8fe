"""The `moecomm` command: a module for each subcommand, imported only when it is asked for."""
