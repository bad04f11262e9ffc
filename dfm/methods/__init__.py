"""Features, a solver and a score under one name, with typed settings."""
