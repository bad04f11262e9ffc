"""Lanes of image pairs, and the device that runs them."""
