"""The metrics `energy_j` and `power_w`, which share one pass."""

from kerndyno.measuring.observers.subject import Subject


def energy_j(subject: Subject) -> float:
    return subject.energy.energy_j


def power_w(subject: Subject) -> float:
    return subject.energy.power_w
