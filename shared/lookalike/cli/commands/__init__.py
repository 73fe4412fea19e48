"""The subcommands of `lookalike`."""
