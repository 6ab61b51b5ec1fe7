"""What the user describes: problems, kernels, launches, arguments and types. Plain data."""
