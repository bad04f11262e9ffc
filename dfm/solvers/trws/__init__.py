"""The thesis's two-layer model, by tree-reweighted message passing."""
