"""What the choices of kernels share within one program."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field

from onnc_wasm.ir.call import KernelCall
from onnc_wasm.ir.primitives import Block, Origin, Step
from onnc_wasm.ir.view import View


@dataclass
class Context:
    winograd: bool
    origins: tuple[Origin, ...] = ()  # Of the step at hand.
    setup: Block = field(default_factory=list)
    _prepared: dict[Hashable, View] = field(default_factory=dict)

    def once(self, key: Hashable, prepare: Callable[[], View]) -> View:
        """Weights that several steps share are prepared and stored once."""
        if key not in self._prepared:
            self._prepared[key] = prepare()
        return self._prepared[key]

    def at_load(self, call: KernelCall) -> None:
        self.setup.append(Step(call, self.origins))
