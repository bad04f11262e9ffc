"""Stages that turn a solved pair into a number."""
