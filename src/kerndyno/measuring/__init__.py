"""The timing policy, the stopping rule, statistics and verification."""
