"""Stages that put a face in its place in the frame."""
