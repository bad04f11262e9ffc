"""Stages that turn a crop into features."""
