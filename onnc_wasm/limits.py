"""How large a model may be. docs/limits.md lists these for users.

Each lies well above what real models need, and is checked before the work that it bounds.
"""

import math
from collections.abc import Sequence

from onnc_wasm.errors import Error

# Protobuf's own limit. Larger models keep their weights as external data.
MAX_FILE_BYTES = (1 << 31) - 1
# wasm32 addresses 4 GiB, of which the stack, the code's data and scratch need a little.
MAX_MEMORY = (1 << 32) - (1 << 26)
# Kernels index with 32-bit integers.
MAX_ELEMENTS = (1 << 31) - 1
# numpy's own limit for broadcasting.
MAX_RANK = 32
# With functions expanded, and each subgraph counted as often as it is lowered.
MAX_NODES = 250_000
# Subgraphs and function calls within each other. Protobuf itself gives up at 33 subgraphs.
MAX_NESTING = 24
# All sparse tensors together, once they are dense.
MAX_SPARSE_BYTES = 1 << 28
# One list of strings, at the four bytes a letter and the one width for all that numpy gives it.
MAX_TEXT_BYTES = 1 << 29
# A sequence's tensors are each lowered by themselves. A longer one is made by a loop.
MAX_SEQUENCE_LENGTH = 65_536
# The constants computed at compile time may take this much, plus a multiple of the model's own.
FOLDED_BYTES = 1 << 29
FOLDED_PER_STORED_BYTE = 16
# The values in a table that a lowering works out from sizes alone.
MAX_TABLE = 1 << 24
# The default for the most iterations of a loop that needs memory for each.
LOOP_LIMIT = 1024


def check_rank(subject: str, rank: int) -> None:
    if rank > MAX_RANK:
        raise Error(f"{subject} has {rank:,} axes; the most is {MAX_RANK}")


def check_shape(subject: str, shape: Sequence[int]) -> None:
    """An empty axis excuses no other, since strides still span those."""
    check_rank(subject, len(shape))
    if math.prod(max(extent, 1) for extent in shape) > MAX_ELEMENTS:
        raise Error(
            f"{subject} is too large at {list(shape)}; a tensor may have {MAX_ELEMENTS:,} elements"
        )


def check_memory(subject: str, size: int) -> None:
    if size > MAX_MEMORY:
        raise Error(f"{subject} needs {size / 2**30:,.1f} GiB of memory; WebAssembly has 4 GiB")


def check_text(subject: str, strings: Sequence[bytes]) -> None:
    longest = max(map(len, strings), default=0)
    if 4 * longest * len(strings) > MAX_TEXT_BYTES:
        raise Error(
            f"{subject} has {len(strings):,} strings of up to {longest:,} bytes;"
            f" at one width they take over {MAX_TEXT_BYTES >> 20} MiB"
        )


def check_nodes(count: int) -> None:
    if count > MAX_NODES:
        raise Error(
            f"the model has over {MAX_NODES:,} nodes, once its functions and loops are expanded"
        )
