"""`export`: write the file only once it has been shown to match."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from robotrl.core.errors import CheckFailed, UserError
from robotrl.core.files import write_atomically
from robotrl.core.logging import count, log
from robotrl.export import targets
from robotrl.export.c_source import check_prefix
from robotrl.export.check import TOLERANCE, Difference, compare, same_bits
from robotrl.export.classifier import describe_classifier
from robotrl.export.exportable import Exportable, describe_policy
from robotrl.export.header import header_text
from robotrl.export.interpreter import Inputs, Outputs, interpret
from robotrl.export.library import library_bytes
from robotrl.export.lowering import lower
from robotrl.export.pictures import for_a_header
from robotrl.export.program import Program
from robotrl.export.provenance import is_export, title_of, titled
from robotrl.export.quantise import quantise
from robotrl.export.runner import Build, Runner, find_compiler
from robotrl.export.samples import joined, random_inputs, recorded_inputs
from robotrl.policies.folder import read_policy
from robotrl.rewards.classifier import FILE_NAME, read_classifier

MAX_HEADER_WEIGHTS, MAX_HEADER_MACS = 4_000_000, 100_000_000
MAX_ONNX_WEIGHTS = 400_000_000
# With fewer steps of the run's own than this, random ones join the calibration.
ENOUGH_TO_CALIBRATE = 200
# An int8 error above this share of the action range, as a root mean square, gets a warning.
NOTABLE_ERROR = 0.01
_EMULATED_STEPS, _EMULATED_MACS = 200, 10_000_000
_WEIGHT_BYTES = {"float32": 4, "int8": 1}
Recorded = Callable[[], Inputs | None]


@dataclass(frozen=True)
class Request:
    prefix: str = "policy"
    precision: str = "float32"
    target: str | None = None
    flash_bytes: int | None = None
    ram_bytes: int | None = None


def export(source: Path, out: Path, request: Request, data: Path | None = None) -> dict[str, Any]:
    """`source` is a policy or a classifier. The episodes of `data` calibrate it, or else its own."""
    as_onnx = out.suffix.lower() == ".onnx"
    require_replaceable(out)
    check_prefix(request.prefix)
    if as_onnx and request != Request():
        raise UserError("an ONNX model is float32, and takes no option of a C header. Give only --out.")
    if request.target:
        targets.require_tools(request.target)
    exportable, title = _described(source)
    if not as_onnx:
        exportable = replace(exportable, program=for_a_header(exportable.program))
    program, recorded = exportable.program, partial(_recorded, exportable, source, data)
    content, result = (
        _onnx(exportable, recorded, title) if as_onnx else _header(exportable, recorded, title, request)
    )
    if out.suffix.lower() == ".zip":
        content = library_bytes(program, content.decode(), request.prefix)
    write_atomically(out, content)
    if exportable.caveat:
        log.info(f"note: {exportable.caveat}")
    return {
        "onnx" if as_onnx else "header": str(out),
        "precision": request.precision,
        "obs_dim": program.obs_size,
        "act_dim": program.spec.action_size,
        "state_dim": program.state_size,
        "cameras": [camera.key for camera in program.spec.cameras],
        "macs": None if as_onnx and program.spec.cameras else program.macs,
        **result,
    }


def require_replaceable(out: Path) -> None:
    if out.exists() and not (is_export(out) or (out.is_file() and not out.stat().st_size)):
        kind = {".onnx": "an ONNX model", ".zip": "a library"}.get(out.suffix.lower(), "a header")
        raise UserError(
            f"{out} exists and is not {kind} that robotrl exported. Give --out another file name."
        )


def describe(result: dict[str, Any]) -> str:
    path, cameras = result.get("header") or result["onnx"], result["cameras"]
    seen = count(result["obs_dim"], "observation") + f" and {count(len(cameras), 'camera')}" * bool(cameras)
    lines = ["wrote {path}: " + f"{seen} to {count(result['act_dim'], 'action')}" + " in {precision}"]
    if result["max_difference"] is not None:
        lines.append(
            "Largest difference from torch: {max_difference:.1e}, or {max_difference_share:.1e} of the range "
            "(root mean square {rms_difference_share:.1e}), over {observations_compared} observations"
        )
    if result.get("gripper_commands_changed"):
        lines.append("Discrete actions changed: {gripper_commands_changed:.1%}")
    if "flash_bytes" in result:
        lines.append("Needs at most {flash_bytes:,} bytes of flash and {ram_bytes:,} of RAM")
    if "instructions" in result:
        lines.append(
            f"{targets.TARGETS[result['target']].title} in QEMU: "
            + "{instructions:,} instructions "
            + "and {modelled_cycles:,} modelled cycles " * bool(result["modelled_cycles"])
            + "for {macs:,} multiply-accumulates, "
            + "{measured_flash_bytes:,} bytes of flash, {stack_bytes:,} of stack"
            + ", with floating point in software" * result["soft_float"]
        )
    return "\n".join(lines).format(**result, path=path)


def _described(source: Path) -> tuple[Exportable, str]:
    if source.name == FILE_NAME or (source / FILE_NAME).is_file():
        classifier = read_classifier(source)
        summary = f"success classifier for {classifier.spec.name}, from robotrl."
        return describe_classifier(classifier), titled(summary, classifier)
    stored = read_policy(source)
    return describe_policy(stored.policy), title_of(stored)


def _recorded(exportable: Exportable, source: Path, data: Path | None) -> Inputs | None:
    inputs = recorded_inputs(exportable, data or source)
    if data and not inputs:
        raise UserError(f"{data} holds no steps of this task. Give --data a run or a recording of it.")
    return inputs


def _onnx(exportable: Exportable, recorded: Recorded, title: str) -> tuple[bytes, dict[str, Any]]:
    # Its libraries are slow to import.
    from robotrl.export.onnx_model import onnx_bytes, run_onnx

    program = exportable.program
    if program.weights > MAX_ONNX_WEIGHTS:
        raise UserError(
            "this policy is too large for one ONNX file. Make a smaller one with `robotrl distill`."
        )
    inputs, model = joined(recorded(), random_inputs(exportable)), onnx_bytes(program, title)
    difference = _verified(exportable, program, inputs, run_onnx(model, program, inputs), "the ONNX model")
    return model, _reported(difference, len(inputs))


def _header(
    exportable: Exportable, read: Recorded, title: str, request: Request
) -> tuple[bytes, dict[str, Any]]:
    program = exportable.program
    if program.weights > MAX_HEADER_WEIGHTS or program.macs > MAX_HEADER_MACS:
        raise UserError(
            f"this policy has {program.weights:,} weights and {program.macs:,} multiply-accumulates, and a "
            f"header holds at most {MAX_HEADER_WEIGHTS:,} and {MAX_HEADER_MACS:,}. "
            "Export it with --out policy.onnx, or make a smaller one with `robotrl distill`."
        )
    _require_room(request, program.weights * _WEIGHT_BYTES[request.precision], 0, "at least ")
    recorded, random = read(), random_inputs(exportable)
    inputs = usual = joined(recorded, random)
    if request.precision == "int8":
        if recorded and len(recorded) >= ENOUGH_TO_CALIBRATE:
            usual = recorded
        elif program.spec.cameras:
            raise UserError(
                f"int8 from cameras is calibrated on at least {ENOUGH_TO_CALIBRATE} stored steps. "
                "Name a run or a recording that has them with --data DIR."
            )
        else:
            log.warning(
                f"warning: there are under {ENOUGH_TO_CALIBRATE} stored steps, so int8 is calibrated on "
                "random observations and may saturate on real ones. Name a run with more with --data DIR, "
                "and test with `robotrl eval --header`."
            )
        program = quantise(program, usual)
    footprint = lower(program).footprint
    _require_room(request, footprint.flash_bytes, footprint.ram_bytes)
    header = header_text(program, title, usual, request.prefix)
    result: dict[str, Any] = {"flash_bytes": footprint.flash_bytes, "ram_bytes": footprint.ram_bytes}
    difference = None
    if find_compiler():
        with Runner(Build.of(program, header, request.prefix, trace=True)) as host:
            difference = _verified(exportable, program, inputs, host.run(inputs), "the compiled header")
    elif not request.target:
        log.warning("warning: no C compiler was found, so the header is unchecked. Install gcc, or set CC.")
    compared = len(inputs) if difference else 0
    if request.target:
        few = inputs[:: max(1, len(inputs) // min(_EMULATED_STEPS, 10 + _EMULATED_MACS // program.macs))]
        build = Build.of(program, header, request.prefix, trace=False)
        with targets.Emulated(build, target=request.target) as target:
            on_target = _verified(exportable, program, few, target.run(few), f"the build {target.place}")
            cost = target.measure(few)
        _require_room(
            request, cost.flash_bytes, cost.stack_bytes + footprint.ram_bytes - footprint.stack_bytes
        )
        difference, compared = difference or on_target, compared or len(few)
        result |= {
            "target": request.target,
            "instructions": cost.instructions,
            "modelled_cycles": cost.modelled_cycles,
            "measured_flash_bytes": cost.flash_bytes,
            "stack_bytes": cost.stack_bytes,
            "soft_float": cost.soft_float,
        }
    if difference and request.precision == "int8":
        # The builds gave these bits. The error that matters is on observations like the run's.
        difference, compared = compare(exportable, usual, interpret(program, usual)), len(usual)
        if difference.rms_share > NOTABLE_ERROR:
            log.warning(
                "warning: int8 changes this policy's actions notably. Test it with `robotrl eval --header`."
            )
    return header.encode("ascii"), result | _reported(difference, compared)


def _verified(
    exportable: Exportable, program: Program, inputs: Inputs, found: Outputs, what: str
) -> Difference:
    difference = compare(exportable, inputs, found)
    floats = difference
    if program.precision == "int8":
        if not same_bits(interpret(program, inputs), found):
            raise CheckFailed(f"{what} differs from the int8 arithmetic in Python, so nothing was written.")
        floats = compare(exportable, inputs, interpret(exportable.program, inputs))
    if not floats.worst <= TOLERANCE:
        raise CheckFailed(
            f"{what} differs from torch by {floats.worst:.2g} of a range, so nothing was written."
        )
    return difference


def _reported(difference: Difference | None, compared: int) -> dict[str, Any]:
    return {
        "max_difference": difference and difference.largest,
        "max_difference_share": difference and difference.largest_share,
        "rms_difference_share": difference and difference.rms_share,
        "gripper_commands_changed": difference and difference.commands_changed,
        "observations_compared": compared,
    }


def _require_room(request: Request, flash_bytes: int, ram_bytes: int, bound: str = "") -> None:
    emulated = targets.FLASH_BYTES if request.target else None
    for what, needed, limit, source in (
        ("flash", flash_bytes, request.flash_bytes, "--flash allows"),
        ("flash", flash_bytes, emulated, "the emulated board has"),
        ("RAM", ram_bytes, request.ram_bytes, "--ram allows"),
    ):
        if limit is not None and needed > limit:
            smaller = "Try --precision int8, or train" if request.precision == "float32" else "Train"
            budget = f"--flash {request.flash_bytes or flash_bytes}" + f" --ram {limit}" * (what == "RAM")
            budget += " --precision int8" * (request.precision == "int8")
            raise UserError(
                f"the policy needs {bound}{needed:,} bytes of {what}, and {source} {limit:,}. "
                f"{smaller} one that fits with `robotrl distill RUN {budget}`."
            )
