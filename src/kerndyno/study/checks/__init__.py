"""The checks that only finalists get. Each says whether all passed, and settles those that did not as failures."""

from kerndyno.study.checks import fresh_inputs, races, repeats

# The builds with delays compile meanwhile, so the races come last.
CHECKS = (fresh_inputs.check, repeats.check, races.check)
