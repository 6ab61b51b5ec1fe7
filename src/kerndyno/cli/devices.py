"""`kerndyno devices`."""

import kerndyno as kd
from kerndyno.cli import options, output

_FIELDS = ("id", "model", "driver", "arch", "languages", "memory_bytes", "cache_bytes", "limits", "features")


def devices(json: options.JsonFile = None) -> None:
    """List the devices, with their limits and features, and say why any back end is missing."""
    found, console = kd.devices(), output.console(json)
    for device in found:
        console.print(f"{device.id}: {device.model} ({device.arch}, {device.driver})", style="bold")
        rows = {
            "languages": ", ".join(device.languages),
            "memory": f"{device.memory_bytes / 2**30:.1f} GiB, and {device.cache_bytes / 2**20:.1f} MiB of cache",
            "features": ", ".join(device.features),
            "limits": ", ".join(f"{name}={limit}" for name, limit in device.limits.items()),
        }
        for name, text in rows.items():
            console.print(f"  {name:<11}{text}")
    for backend, reason in found.missing.items():
        console.print(f"{backend}: not available. {reason}", style="yellow")
    if json:
        described = [{name: getattr(device, name) for name in _FIELDS} for device in found]
        output.write_json(json, {"format": 1, "devices": described, "missing": found.missing})
