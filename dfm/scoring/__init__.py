"""Dissimilarities of a matched pair."""
