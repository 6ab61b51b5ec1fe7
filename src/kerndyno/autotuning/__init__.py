"""A stand-in for Triton's autotuner: it tunes a kernel on the arguments of a live call."""
