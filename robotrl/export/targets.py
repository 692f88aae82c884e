"""Builds a header for a microcontroller, runs it in QEMU, and measures it."""

import re
import shutil
import struct
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from robotrl.core.errors import CheckFailed, UserError
from robotrl.export.cycles import cost_of, trace_call
from robotrl.export.interpreter import Inputs
from robotrl.export.runner import Build, Runner

# The emulated boards' flash, less the harness's.
FLASH_BYTES = (4 << 20) - 4096
_QUIET = ("-display", "none", "-nic", "none", "-serial", "none", "-monitor", "none")
# Time advances by a fixed amount for each instruction, so a timer counts them.
_COUNTING = ("-icount", "shift=7,align=off,sleep=off")
_KNOWN_LOOP_INSTRUCTIONS = 20_001
_ARM_PACKAGES = "gcc-arm-none-eabi libnewlib-arm-none-eabi qemu-system-arm"
_NEWLIB = ("-nostartfiles", "--specs=nano.specs", "-lm")
# The compiler's routines for floating point.
_SOFT_FLOAT = re.compile(r"__aeabi_([fd](?!iv0)|u?[il]2[fd])\w+|__[a-z]+[sd]f\w*")


@dataclass(frozen=True)
class Target:
    title: str
    tools: str  # how the names of the compiler's programs begin
    flags: tuple[str, ...]
    libraries: tuple[str, ...]
    qemu: tuple[str, ...]
    packages: str  # Debian's
    flash_start: int = 0
    ram_start: int = 0x20000000
    models_cycles: bool = False


TARGETS = {
    "cortex-m4": Target(
        "Cortex-M4",
        "arm-none-eabi-",
        ("-mcpu=cortex-m4", "-mthumb", "-mfloat-abi=hard", "-mfpu=fpv4-sp-d16"),
        _NEWLIB,
        ("qemu-system-arm", "-M", "mps2-an386"),
        _ARM_PACKAGES,
        models_cycles=True,
    ),
    # QEMU has no M0+. The micro:bit's M0 has the same instructions, and is given more memory.
    "cortex-m0plus": Target(
        "Cortex-M0+",
        "arm-none-eabi-",
        ("-mcpu=cortex-m0plus", "-mthumb"),
        _NEWLIB,
        (
            *("qemu-system-arm", "-M", "microbit"),
            *("-global", f"nrf51-soc.flash-size={4 << 20}", "-global", f"nrf51-soc.sram-size={4 << 20}"),
        ),
        _ARM_PACKAGES,
    ),
    "riscv32": Target(
        "RISC-V core",
        "riscv64-unknown-elf-",
        ("-march=rv32imac", "-mabi=ilp32", "-ffreestanding", "-msmall-data-limit=0"),
        ("-nostdlib", "-lgcc"),
        ("qemu-system-riscv32", "-M", "virt", "-cpu", "rv32,f=false,d=false", "-bios", "none"),
        "gcc-riscv64-unknown-elf qemu-system-misc",
        0x80000000,
        0x80400000,
    ),
}


@dataclass(frozen=True)
class Cost:
    """Of the slowest call."""

    instructions: int
    modelled_cycles: int | None
    flash_bytes: int
    stack_bytes: int
    static_ram_bytes: int
    # Whether the compiler had to add routines for floating point.
    soft_float: bool


def require_tools(name: str) -> None:
    target = TARGETS[name]
    tools = [*(target.tools + tool for tool in ("gcc", "nm", "objcopy")), target.qemu[0]]
    if missing := [tool for tool in tools if not shutil.which(tool)]:
        raise UserError(
            f"--target {name} needs {missing[0]}. On Debian or Ubuntu: sudo apt-get install {target.packages}"
        )


class Emulated(Runner):
    def __init__(self, build: Build, flags: Sequence[str] = (), target: str = "cortex-m4") -> None:
        require_tools(target)
        self._target = TARGETS[target]
        self.place = f"for the {self._target.title}"
        super().__init__(build, flags)

    def measure(self, given: Inputs, since: str = "callpolicy") -> Cost:
        """Ends the firmware. `given` is all that it has run. Cycles count from the function `since` on."""
        assert self._process.stdin
        self._process.stdin.close()
        empty, loop, slowest, index, stack_bytes = struct.unpack("<5I", self._read(20))
        # The empty call's own return is one instruction.
        instructions = round((slowest - empty) * _KNOWN_LOOP_INSTRUCTIONS / (loop - empty)) + 1
        tools, cycles = self._target.tools, None
        listing = map(str.split, self._tool(f"{tools}nm", "--defined-only", "firmware.elf").splitlines())
        at = {name: int(address, 16) for address, _, name in listing}
        if self._target.models_cycles:
            instructions, cycles = self._traced(given[index : index + 1], at, instructions, at[since] & ~1)
        return Cost(
            instructions,
            cycles,
            at["flash_end"] - at["policy_flash"],
            stack_bytes,
            at["policy_ram_end"] - at["data_start"],
            any(map(_SOFT_FLOAT.fullmatch, self._tool(f"{tools}nm", "--undefined-only", "call.o").split())),
        )

    def _traced(self, step: Inputs, at: dict[str, int], counted: int, since: int) -> tuple[int, int]:
        self._tool(f"{self._target.tools}objcopy", "-O", "binary", "firmware.elf", "firmware.bin")
        flash = (self.folder / "firmware.bin").read_bytes()
        arrays = self.build.words(step)[0], np.zeros(self.build.act), step.state[0]
        blocks = trace_call(flash, flash[at["data_image"] :], at["callpolicy"], arrays)
        traced = cost_of(flash, blocks)[0]
        # The timer's resolution limits its calibration to about one part in 30,000.
        if abs(traced - counted) > 2 + traced / 10_000:
            raise CheckFailed(
                f"QEMU counted {counted} instructions and the trace {traced}, so neither can be trusted."
            )
        return cost_of(flash, blocks[[start for start, _ in blocks].index(since) :])

    def _compile(self, flags: Sequence[str]) -> list[str]:
        target = self._target
        gcc = (f"{target.tools}gcc", *target.flags, "-O2", *self.build.defines)
        self._tool(*gcc, "-ffreestanding", "-ffunction-sections", "-c", "firmware.c", "-o", "harness.o")
        self._tool(*gcc, *flags, "-c", "call.c")
        places = f"-Wl,--defsym=flash_start={target.flash_start},--defsym=ram_start={target.ram_start}"
        link = (places, "-Wl,--gc-sections", "-T", "firmware.ld", "harness.o", "call.o", *target.libraries)
        self._tool(*gcc, *link, "-o", "firmware.elf")
        return [*target.qemu, *_QUIET, *_COUNTING, "-semihosting", "-kernel", "firmware.elf"]
