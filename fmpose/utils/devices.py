"""Device selection, precision and seeding."""

import os
import platform
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch


def select_device(device: str | torch.device | None = None) -> torch.device:
    """Return `device` if it is given, else a CUDA GPU if there is one, else the CPU."""
    return torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu"))


def get_device(model: torch.nn.Module) -> torch.device:
    """Return the device of the weights of `model`."""
    return next(model.parameters()).device


def describe_hardware(device: str | torch.device | None = None) -> str:
    """Return the name of the GPU that `select_device(device)` gives, or the CPU's name and core count."""
    if (device := select_device(device)).type == "cuda":
        return torch.cuda.get_device_name(device)
    cpu_info = Path("/proc/cpuinfo")
    match = re.search(r"model name\s*: (.*)", cpu_info.read_text() if cpu_info.exists() else "")
    core_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return f"{match[1] if match else platform.machine()}, {core_count} cores"


def use_mixed_precision(device: torch.device, enabled: bool = True) -> torch.autocast:
    """Return a context with bfloat16 matrix products, if `device` has them natively: emulation is slower."""
    if device.type == "cuda":
        is_native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        is_native = device.type == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16", False)
    return torch.autocast(device.type, dtype=torch.bfloat16, enabled=enabled and is_native)


def set_seed(seed: int) -> None:
    """Seed torch's global generators. `torch.manual_seed` would store a traceback per call until CUDA starts."""
    torch.default_generator.manual_seed(seed)
    if torch.cuda.is_initialized():
        torch.cuda.manual_seed_all(seed)


@contextmanager
def use_seed(seed: int) -> Iterator[None]:
    """Seed torch's global generators for a block, and restore their states afterwards."""
    with torch.random.fork_rng(devices=range(torch.cuda.device_count())):
        set_seed(seed)
        yield
