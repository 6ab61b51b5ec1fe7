"""Spaces of configs and the strategies that search them, as ask and tell. Knows no device."""
