"""Verdicts on generated kernels, from the task files of KernelBench and GPU MODE or from a problem."""
