"""Reading results: the dataset, its accessor, metrics and figures."""
