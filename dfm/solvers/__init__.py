"""Optimisers: arrays in, arrays out."""
