"""The call for a fusion group: the calls of one slice, with what passes between them in scratch."""

from onnc_wasm.ir import sizes
from onnc_wasm.ir.call import InScratch, KernelCall, Slices
from onnc_wasm.ir.primitives import FusionGroup
from onnc_wasm.ir.sizes import Size
from onnc_wasm.ir.view import Buffer
from onnc_wasm.kernels import policy
from onnc_wasm.kernels.selection import Selection, calls_for
from onnc_wasm.plan.placement import Slot, aligned, place, stacking


@calls_for.register
def group_calls(group: FusionGroup, selection: Selection) -> list[KernelCall]:
    calls = [call for part in group.body for call in calls_for(part, selection) or ()]
    lasting = {view.buffer for view in group.outputs}
    slots: dict[Buffer, Slot] = {}
    for now, inner in enumerate(calls):
        for buffer in (view.buffer for view in inner.writes if view.buffer not in lasting):
            slots.setdefault(buffer, Slot(aligned(buffer.capacity), now, now)).last = now
        for buffer in (view.buffer for view in inner.reads if view.buffer in slots):
            slots[buffer].last = now
    place(list(slots.values()))
    # Where sizes are open, the order in which buffers lie on each other is all that stays.
    buffers = {slot: buffer for buffer, slot in slots.items()}
    in_scratch: dict[Buffer, Size] = {}
    ends: dict[Slot, Size] = {}
    for slot, below in stacking(list(buffers)).items():
        buffer = buffers[slot]
        in_scratch[buffer] = start = sizes.greatest(ends[other] for other in below)
        ends[slot] = start + aligned(sizes.planned(buffer.size) * buffer.dtype.itemsize)
    private_bytes = sizes.greatest(ends.values())
    placed = tuple(
        inner.replace_views(
            lambda view: (
                InScratch(view.dtype, in_scratch[view.buffer], view.offset)
                if view.buffer in in_scratch
                else view
            )
        )
        for inner in calls
    )
    flops = group.count * sizes.total(inner.flops for inner in calls)
    call = KernelCall(
        Slices(group.index, group.count, placed, private_bytes),
        {"written": group.outputs},
        {},
        f"{group.name} in {group.count} slices",
        flops,
        parallel=policy.is_parallel_loop(flops),
        scratch_bytes=private_bytes + sizes.greatest(inner.scratch_bytes for inner in calls),
    )
    return [call]
