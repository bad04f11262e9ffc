"""The `dfm` command."""
