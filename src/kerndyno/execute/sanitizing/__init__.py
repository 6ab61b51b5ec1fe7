"""Runs configs under a sanitizer, on buffers of exact size, and says what it found at the user's line."""
