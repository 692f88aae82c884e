"""A C function of a header, and the means to write one."""

from dataclasses import dataclass
from string import Template

from robotrl.export import arithmetic
from robotrl.export.c_source import float_literal


@dataclass(frozen=True)
class Kernel:
    name: str
    source: str
    # An upper bound on a Cortex-M4, which the tests check.
    code_bytes: int
    needs: tuple["Kernel", ...] = ()


def function(
    name: str,
    parameters: str,
    body: str,
    code_bytes: int,
    *needs: Kernel,
    result: str = "void",
    note: str = "",
) -> Kernel:
    """One that returns a value is small, and is inlined."""
    comment = f"/* {note} */\n" if note else ""
    linkage = "${P}_KERNEL" if result == "void" else "static inline"
    numbers = {name: float_literal(value) for name, value in vars(arithmetic).items() if type(value) is float}
    exact = "    ${P}_UNFUSED\n" if "float" in body + parameters else ""
    code = Template(body.strip("\n")).safe_substitute(numbers)
    return Kernel(
        name,
        f"{comment}{linkage} {result} ${{p}}_{name}({parameters})\n{{\n{exact}{code}\n}}\n",
        code_bytes,
        needs,
    )


def each(
    name: str, expression: str, code_bytes: int, *needs: Kernel, operands: str = "", kind: str = "float"
) -> Kernel:
    body = f"    int i;\n    for (i = 0; i < size; i++) out[i] = {expression};"
    return function(name, f"const {kind} *x, {operands}{kind} *out, int size", body, code_bytes, *needs)


def assembly(name: str, parameters: list[str], lines: list[str]) -> str:
    """A whole function in Thumb-2. It is written out so that no compiler option can change its speed."""
    unused = ", ".join(f"{parameter} ${{P}}_UNUSED" for parameter in parameters)
    text = "".join(f'        "{line}\\n"\n' for line in lines)
    return f"${{P}}_NAKED void ${{p}}_{name}({unused})\n{{\n    __asm__(\n{text}    );\n}}\n"


def padded(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


BITS = function(
    "bits",
    "const float *x",
    "    int32_t bits;\n    ${P}_MEMCPY(&bits, x, sizeof bits);\n    return bits;",
    0,
    result="int32_t",
)


def choose(kind: str, one: str, zero: str) -> Kernel:
    body = f"""
    int first, i;
    for (first = 0; first < groups; first++) {{
        int best = first;
        for (i = first; i < size; i += groups) best = x[i] > x[best] ? i : best;
        for (i = first; i < size; i += groups) out[i] = i == best ? {one} : {zero};
    }}"""
    return function("choose", f"const {kind} *x, int groups, {kind} *out, int size", body, 160)
