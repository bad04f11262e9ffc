"""Rendered heads, for the demo and the tests. No real face's result depends on them."""
