"""Stages that find a face in an image."""
