"""A method is five stages side by side: detector, aligner, descriptor, solver and score."""
