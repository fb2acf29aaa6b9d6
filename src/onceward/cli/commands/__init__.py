"""One module for each subcommand. The module has the name of the subcommand, and defines it as `command`."""
