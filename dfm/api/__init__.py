"""The functions that `import dfm` offers."""
