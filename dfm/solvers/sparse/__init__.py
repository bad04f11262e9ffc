"""The sparse face model's energy, by dual decomposition."""
