"""A model of a Cortex-M4F's cycles at zero wait states, applied to the instructions of one traced call."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import capstone
import numpy as np
import unicorn
from capstone import arm
from unicorn import arm_const

from robotrl.core.specs import Array

_MEGABYTES_4 = 4 << 20
_RAM, _ARGUMENTS, _RETURN = 0x20000000, 0x20300000, 0x10000000
_TAKEN_BRANCH_EXTRA = 2
Block = tuple[int, int]  # its address and size


def _named(names: str) -> set[int]:
    return {getattr(arm, f"ARM_INS_{name}") for name in names.split()}


_LOADS = _named("LDR LDRB LDRH LDRSB LDRSH VLDR")
_STORES = _named("STR STRB STRH VSTR")
_MULTIPLE = _named("LDM LDMDB STM STMDB PUSH POP VLDMIA VLDMDB VSTMIA VSTMDB VPUSH VPOP LDRD STRD")
_FLOAT_ARITHMETIC = _named("VADD VSUB VMUL VNMUL VCVT")
_FIXED = {
    **dict.fromkeys(_named("VFMA VFMS VFNMA VFNMS VMLA VMLS VNMLA VNMLS"), 3),
    **dict.fromkeys(_named("VDIV VSQRT"), 14),
    **dict.fromkeys(_named("SDIV UDIV"), 12),
    **dict.fromkeys(_STORES | _named("MLA MLS TBB TBH"), 2),
}


@dataclass(frozen=True)
class _Instruction:
    kind: int
    # The registers that it names, in order, less a base register.
    registers: tuple[str, ...]

    @property
    def words(self) -> int:
        return sum(2 if name.startswith("d") else 1 for name in self.registers)

    @property
    def reads(self) -> tuple[str, ...]:
        """Enough to tell whether it waits for a float result."""
        only_writes_first = self.kind in _FLOAT_ARITHMETIC | _LOADS | _named(
            "VABS VNEG VMOV VDIV VSQRT VLDMIA"
        )
        return self.registers[1:] if only_writes_first else self.registers


def cost_of(flash: bytes, blocks: list[Block]) -> tuple[int, int]:
    """Their instructions and modelled cycles."""
    decoded = {block: decode(flash[block[0] : sum(block)]) for block in set(blocks)}
    first, returning = decoded[blocks[0]], decoded[blocks[-1]][-1]
    instructions, cycles = len(first), block_cycles([returning, *first]) + _TAKEN_BRANCH_EXTRA
    for (before, block), count in Counter(pairwise(blocks)).items():
        jumped = sum(before) != block[0]
        instructions += count * len(decoded[block])
        cycles += count * (
            block_cycles([decoded[before][-1], *decoded[block]]) + jumped * _TAKEN_BRANCH_EXTRA
        )
    return instructions, cycles


def decode(code: bytes) -> list[_Instruction]:
    decoder = capstone.Cs(capstone.CS_ARCH_ARM, capstone.CS_MODE_THUMB | capstone.CS_MODE_MCLASS)
    decoder.detail = True
    found = []
    for item in decoder.disasm(code, 0):
        names = [item.reg_name(operand.reg) for operand in item.operands if operand.type == arm.ARM_OP_REG]
        has_base = item.mnemonic.removeprefix("v").startswith(("ldm", "stm"))
        found.append(_Instruction(item.id, tuple(names[has_base:])))
    return found


def block_cycles(instructions: Sequence[_Instruction]) -> int:
    """Of all but the first, which is there for what follows it."""
    cycles = 0
    for before, instruction in pairwise(instructions):
        if instruction.kind in _LOADS:
            cycles += 1 if before.kind in _LOADS else 2
        elif instruction.kind in _MULTIPLE:
            cycles += 1 + instruction.words
        else:
            cycles += _FIXED.get(instruction.kind, 1)
        cycles += before.kind in _FLOAT_ARITHMETIC and before.registers[0] in instruction.reads
    return cycles


def trace_call(flash: bytes, data: bytes, entry: int, arrays: Sequence[Array]) -> list[Block]:
    """What a function runs that takes pointers to these float arrays.

    Unlike a hook on each instruction, one on each block sees those whose IT condition fails.
    """
    cpu = unicorn.Uc(unicorn.UC_ARCH_ARM, unicorn.UC_MODE_THUMB | unicorn.UC_MODE_MCLASS)
    cpu.ctl_set_cpu_model(arm_const.UC_CPU_ARM_CORTEX_M4)
    for start, content in ((0, flash), (_RAM, data), (_RETURN, b"")):
        cpu.mem_map(start, _MEGABYTES_4)
        cpu.mem_write(start, content)
    address = _ARGUMENTS
    for index, array in enumerate(arrays):
        cpu.mem_write(address, array.astype(np.float32).tobytes())
        cpu.reg_write(arm_const.UC_ARM_REG_R0 + index, address)
        address += 4 * array.size
    cpu.reg_write(arm_const.UC_ARM_REG_SP, _RAM + _MEGABYTES_4)
    cpu.reg_write(arm_const.UC_ARM_REG_LR, _RETURN | 1)
    blocks: list[Block] = []
    cpu.hook_add(unicorn.UC_HOOK_BLOCK, lambda _cpu, start, size, _data: blocks.append((start, size)))
    cpu.emu_start(entry | 1, _RETURN)
    return blocks
