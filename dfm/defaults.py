"""Defaults that the command line shows, without importing what uses them."""

DEFAULT_SOLVER = "p2dw-fose"
DEFAULT_FIELDS = "best:5"
DEFAULT_PATIENCE = "30m"
