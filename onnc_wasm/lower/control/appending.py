"""Lets a loop add to its state in place, so that appending takes linear time overall.

An iteration that appends makes a chain of buffers, each of which starts with a copy of all of the
one before: a Concat's result, a branch's, an inner loop's state, and last the state again. They can
all be the state's own buffer, since none changes what an earlier one holds.
"""

from collections.abc import Container
from dataclasses import replace

from onnc_wasm.ir import sizes
from onnc_wasm.ir.primitives import Block, Loop, Map, Require, Step, walk
from onnc_wasm.ir.view import Buffer, View


def share_buffer(body: Block, state: Buffer, wholes: Container[View], following: View) -> bool:
    """Whether `body` only adds to `state`. `wholes` see all that their mutable buffers hold."""

    def is_whole(view: View) -> bool:
        return view in wholes or (not view.buffer.mutable and view.covers_buffer)

    sources: dict[Step, View] = {}  # Of the steps that copy a whole to the start of a buffer.
    for step in walk(body):
        match step.primitive:
            case Map(output, View() as source) if is_whole(source):
                if replace(source, buffer=output.buffer) == output:
                    sources[step] = source

    chain = {state}
    links: dict[Step, View] = {}
    for step, source in reversed(sources.items()):
        if step.primitive.writes[0].buffer in chain:
            links[step] = source
            chain.add(source.buffer)
    is_fixed = not sizes.is_open(state.size)
    if is_fixed and any(buffer.mutable for buffer in chain - {state}):
        return False  # An inner loop checks only its own room.
    if following.size == 0 or not is_whole(following):
        return False
    if _last_link(body, state, chain, links) is not state:
        return False

    def moved(view: View) -> View:
        return replace(view, buffer=state) if view.buffer in chain else view

    def rewrite(block: Block) -> None:
        for step in list(block):
            if step not in links:
                step.primitive = step.primitive.replace_views(moved)
            elif is_fixed and (target := step.primitive.writes[0].buffer) is not state:
                step.primitive = Require(
                    0, target.size, sizes.high(state.size), "size_out_of_range"
                )
            else:
                block.remove(step)
            for inner in step.primitive.blocks:
                rewrite(inner)

    rewrite(body)
    return True


def _last_link(
    block: Block, last: Buffer | None, chain: Container[Buffer], links: dict[Step, View]
) -> Buffer | None:
    """None unless, on every path, only the newest buffer of the chain is added to or copied."""
    for step in block:
        primitive = step.primitive
        written = [view.buffer for view in primitive.writes if view.buffer in chain]
        if step in links:
            last = written[0] if links[step].buffer is last else None
        elif any(buffer is not last or _is_overwritten(buffer, step) for buffer in written):
            return None
        elif primitive.blocks:
            ends = {_last_link(inner, last, chain, links) for inner in primitive.blocks}
            ends |= {last} if isinstance(primitive, Loop) else set()
            last = ends.pop() if len(ends) == 1 else None
        if last is None:
            return None
    return last


def _is_overwritten(buffer: Buffer, step: Step) -> bool:
    """A new state is written from its start, and what is appended to one, from its end."""
    return buffer.mutable and any(view.offset == 0 for view in step.primitive.writes)
