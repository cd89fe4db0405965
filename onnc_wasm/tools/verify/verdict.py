"""What a verification found."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Check:
    """One output of one module, on one set of inputs."""

    data_set: str
    module: str
    output: str
    agrees: bool
    detail: str
    error: float  # As a fraction of the output's largest value, where that can be measured.
    in_float64: bool = False  # Whether the reference was off, and the graph in float64 decided.

    def __str__(self) -> str:
        place = f"{self.data_set}, {self.output!r}"
        return (
            f"ok   {place}: {self.detail}"
            if self.agrees
            else f"FAIL {place} in {self.module}: {self.detail}"
        )


@dataclass(frozen=True)
class Fault:
    """The first node whose output is known to leave the reference."""

    node: str
    operator: str
    value: str
    detail: str
    remark: str = ""


@dataclass(frozen=True)
class Verdict:
    reference: str
    checks: tuple[Check, ...]
    fixed_inputs: tuple[str, ...]  # Those that decide shapes, and so were compiled in.
    fault: Fault | None
    has_stand_ins: bool = False  # Fixed noise took the place of random draws.

    def __bool__(self) -> bool:
        return bool(self.checks) and all(check.agrees for check in self.checks)

    def __str__(self) -> str:
        across_modules: dict[tuple[str, str], list[Check]] = {}
        for check in self.checks:
            across_modules.setdefault((check.data_set, check.output), []).append(check)
        lines = [
            str(max(checks, key=lambda check: (not check.agrees, check.error)))
            for checks in across_modules.values()
        ]
        if self.fixed_inputs:
            names = ", ".join(map(repr, self.fixed_inputs))
            lines.append(f"Compiled in as constants, since they decide shapes: {names}.")
        if self.has_stand_ins:
            lines.append(
                "No two runtimes draw alike, so both got fixed noise for the random nodes."
            )
        verb = "agrees" if self else "does not agree"
        excused = self and any(check.in_float64 for check in self.checks)
        proviso = " or, where that is off, with the graph in float64" if excused else ""
        lines.append(f"The compiled model {verb} with {self.reference}{proviso}.")
        if fault := self.fault:
            lines.append(f"The first node to differ is {fault.node!r} ({fault.operator}).")
            lines.append(f"Its output {fault.value!r}: {fault.detail}.")
            lines += filter(None, [fault.remark])
        return "\n".join(lines)
