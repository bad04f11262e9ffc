"""Pseudo-2D warping, by dynamic programming."""
