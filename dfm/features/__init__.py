"""Per-pixel descriptions of an image."""
