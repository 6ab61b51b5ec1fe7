"""Lets a script that imports `NVMLObserver` learn why it cannot have one."""

from kerndyno.kernel_tuner.errors import unsupported


class NVMLObserver:
    def __init__(self, *args: object, **options: object) -> None:
        raise unsupported("NVMLObserver", "kerndyno does not measure energy or set clocks. Leave the observer out.")
