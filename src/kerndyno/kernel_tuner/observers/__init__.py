"""Kernel Tuner's observers. None is supported."""
