"""Trials, results, tables and their file formats. Knows no device."""
