"""Stages that warp a template onto a target."""
