"""Of Kernel Tuner's observers, there is `nvml.NVMLObserver`."""
