"""Values and users' words, written safely as C."""

import re
import textwrap
import unicodedata

import numpy as np

from robotrl.errors import UserError
from robotrl.spec import Array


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


def float_array(name: str, values: Array) -> str:
    body = ", ".join(map(float_literal, values.ravel()))
    lines = textwrap.fill(body, 110, initial_indent="    ", subsequent_indent="    ", break_on_hyphens=False)
    return f"static const float {name}[{values.size}] = {{\n{lines}\n}};\n"
