"""Built-in problems, one folder each, written against the public API alone."""
