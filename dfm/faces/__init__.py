"""Where a face is, how it is turned, and where its points lie."""
