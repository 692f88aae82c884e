"""A header as a zipped library with an example, which both the Arduino IDE and PlatformIO install."""

import io
import json
import zipfile
from pathlib import Path

from robotrl.export.c_source import fill, template
from robotrl.export.program import Program

_MARK = b"exported by robotrl"
_DEFAULT_RATE_HZ = 100


def library_bytes(program: Program, header: str, name: str) -> bytes:
    """`name` is also the prefix of its C names."""
    sentence = "A trained network from robotrl, with no heap."
    properties = {
        "name": name,
        "version": "1.0.0",
        "author": "robotrl",
        "maintainer": "robotrl",
        "sentence": sentence,
        "paragraph": "",
        "category": "Device Control",
        "url": "",
        "architectures": "*",
        "includes": f"{name}.h",
    }
    manifest = {"name": name, "version": "1.0.0", "description": sentence, "headers": f"{name}.h"}
    files = {
        "library.properties": "".join(f"{key}={value}\n" for key, value in properties.items()),
        "library.json": json.dumps(manifest | {"frameworks": "*", "platforms": "*"}, indent=2) + "\n",
        f"src/{name}.h": header,
        "examples/act/act.ino": _sketch(program, name),
    }
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.comment = _MARK
        for path, text in files.items():
            archive.writestr(f"{name}/{path}", text)
    return content.getvalue()


def is_library(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.comment == _MARK
    except zipfile.BadZipFile:
        return False


def _sketch(program: Program, name: str) -> str:
    spec, cameras = program.spec, [f"picture{index}" for index in range(len(program.spec.cameras))]
    lines = [f"static {name}_state state;  // {name}_reset starts another episode"] * bool(program.state_size)
    lines += [f"static uint8_t {camera}[{name.upper()}_{camera.upper()}_BYTES];" for camera in cameras]
    lines += [f"static const uint8_t *const pictures[] = {{{', '.join(cameras)}}};"] * bool(cameras)
    return fill(
        template("sketch.ino"),
        name,
        name=name,
        period_us=round(1e6 * spec.action_repeat / (spec.rate_hz or _DEFAULT_RATE_HZ)),
        obs="float" if program.origin is None else "double",
        globals="".join(f"{line}\n" for line in lines),
        arguments="&state, " * bool(program.state_size) + "obs" + ", pictures" * bool(cameras),
    )
