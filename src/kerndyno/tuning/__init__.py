"""Turns a problem into trials: case data, the compile pool, the worker process and the store."""
