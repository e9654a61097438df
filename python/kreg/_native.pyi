from typing import NewType

Capsule = NewType("Capsule", object)
Export = Capsule | object  # or an array whose type has an exchange table
Plan = NewType("Plan", object)
Rank = NewType("Rank", object)
Memory = tuple[int, int]  # an address on the host, and its bytes
Tensor = tuple[str, Memory, int, tuple[int, ...]]  # its name, memory, kreg_type and shape
Form = tuple[int, int, int, int, int, int, int]  # the fields of kreg._weights.Form, as numbers

def version() -> str: ...
def has_exchange_table(array_type: type, /) -> bool: ...
def set_gpu(capsule: Capsule, ordinal: int, /) -> None: ...
def layouts(*exports: Export | None) -> tuple[bytes | None, ...]: ...
def operands() -> tuple[tuple[str, int, int], ...]:
    """The name and kreg_shape of each operand, and whether it is written."""

def plan(words: str, device: str, /) -> tuple[Plan, int, tuple[int, ...]]:
    """The plan, the bytes of its workspace and each operand's kreg_type."""

def choice(plan: Plan, /) -> tuple[str, str]:
    """The plugin and the kernel."""

def run(plan: Plan, stream: int, workspace: Export | None, /, *operands: Export | None) -> None:
    """`operands` follow `operands()`, and may stop early."""

def explain(words: str, device: str, /) -> list[tuple[str, tuple[str, str, int, float, int, bool]]]:
    """For each verdict: why it was declined, if it was, and then the fields of kreg.Candidate."""

def reopen_registry(tuning_file: bytes | None, /) -> None: ...
def import_weights(
    format: str, tensors: tuple[Tensor, ...], n: int, k: int, group_size: int, b_type: int, scale_type: int, /
) -> tuple[object, Form, int | None, tuple[int, ...]]:
    """The owner of the weights, their form, the size of their stack, and the addresses of their five arrays."""

def dequantize(form: Form, batch: int, codes: Memory, scales: Memory, offsets: Memory, *addresses: int) -> None:
    """`addresses` are those of col_scale, of order and of the result."""

def new_id(device: str, plugin: str | None, /) -> bytes: ...
def join(id: bytes, rank: int, size: int, device: str, timeout: float, transport: int, /) -> Rank: ...
def join_all(id: bytes, devices: tuple[str, ...], timeout: float, transport: int, /) -> tuple[Rank, ...]: ...
def split(rank: Rank, color: int, key: int, /) -> tuple[Rank, int, int] | None:
    """The part, this rank's number in it, and its size."""

def check_status(rank: Rank, /) -> None: ...
def abort_all(rank: Rank, /) -> None: ...
def close_rank(rank: Rank, /) -> None: ...
def end_waits_on_interrupt() -> None: ...
def register_buffer(rank: Rank, buffer: Capsule, bytes: int, /) -> None: ...
def deregister_buffer(rank: Rank, buffer: Capsule, /) -> None: ...
def communicate_group(*calls: tuple[object, ...]) -> None:
    """Each call has the fields of kreg._communicator._Call."""
