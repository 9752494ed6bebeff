"""OpenCL devices and kernels. Nothing here knows of models."""

from ppl.ocl.counters import Counters, counters
from ppl.ocl.device import Device, devices

__all__ = ["Counters", "Device", "counters", "devices"]
