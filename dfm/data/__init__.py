"""Manifests, decoding, cropping and rendered heads."""
