"""A table as source code: a Python module, a C and C++ header, or a Rust module."""
