"""Values and users' words, written safely as C."""

import re
import unicodedata
from importlib.resources import files
from string import Template

import numpy as np

from robotrl.core.errors import UserError
from robotrl.core.specs import Array

# C's name for each, and how many fit a line.
_TYPES = {
    "float64": ("double", 4),
    "float32": ("float", 6),
    "int32": ("int32_t", 8),
    "int16": ("int16_t", 12),
    "uint8": ("uint8_t", 20),
}


def check_prefix(prefix: str) -> None:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9]*(_[A-Za-z0-9]+)*", prefix) or len(prefix) > 40:
        raise UserError(
            f"{prefix!r} cannot start a C name. Give --prefix a letter, then up to 39 letters, digits or "
            "single underscores."
        )


def comment_text(text: str) -> str:
    """One ASCII line that cannot end a comment, start one, or form a trigraph or a line splice."""
    plain = "".join(c for c in unicodedata.normalize("NFKD", text) if not unicodedata.combining(c))
    return re.sub(r"[^ -~]|[*\\?]", "_", plain)


def float_literal(value: float) -> str:
    """The shortest decimal that reads back as the same float32."""
    return np.format_float_scientific(np.float32(value), unique=True, trim="0", exp_digits=1) + "f"


def fill(template: str, prefix: str, **values: object) -> str:
    """${p} is the prefix of functions and data, and ${P} that of macros."""
    return Template(template).substitute(values, p=prefix, P=prefix.upper())


def template(name: str) -> str:
    return files("robotrl.export").joinpath("templates", name).read_text()


def array_definition(prefix: str, name: str, values: Array) -> str:
    kind, per_line = _TYPES[values.dtype.name]
    words = list(map(float_literal if kind == "float" else str, values.ravel().tolist()))
    lines = (", ".join(words[first : first + per_line]) for first in range(0, len(words), per_line))
    body = ",\n    ".join(lines)
    aligned = "" if kind == "double" else f" {prefix.upper()}_ALIGNED"
    return f"static const {kind} {prefix}_{name}[{values.size}]{aligned} = {{\n    {body}\n}};\n"
