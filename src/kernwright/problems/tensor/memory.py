"""The memory that judging a tensor problem takes, and the refusal of one that cannot fit."""

from typing import NamedTuple

from kernwright.core.device import Device
from kernwright.core.errors import MachineError
from kernwright.core.memory import gigabytes, require_memory

# Measured. On a GPU, baselines add to the device's copies.
HOST_INPUT_COPIES = {"cuda": 3, "cpu": 7}
HOST_OUTPUT_COPIES, HOST_IN_PLACE_COPIES = 9, 6
DEVICE_COPIES = 5


class TensorBytes(NamedTuple):
    inputs: int
    outputs: int
    in_place: int
    """Among the inputs. What a call writes there comes back like an output."""
    largest_computed: int = 0
    """Where the reference was traced."""


def memory_needed(sizes: TensorBytes, device: Device) -> tuple[int, int]:
    """The bytes on the host, and on a GPU."""
    host = HOST_INPUT_COPIES[device.kind] * sizes.inputs + HOST_OUTPUT_COPIES * sizes.outputs
    host += HOST_IN_PLACE_COPIES * sizes.in_place
    workers = DEVICE_COPIES * (sizes.inputs + sizes.outputs + sizes.largest_computed)
    return (host + workers, 0) if device.kind == "cpu" else (host, workers)


def require_room(subject: str, sizes: TensorBytes, device: Device) -> None:
    host, gpu = memory_needed(sizes, device)
    require_memory(host, f"{subject} is too large for this machine: judging it")
    if gpu > device.memory_bytes:
        raise MachineError(
            f"{subject} is too large for this GPU: judging it needs about {gigabytes(gpu)} of "
            f"memory, but {device.name} has {gigabytes(device.memory_bytes)}. Use smaller sizes."
        )
