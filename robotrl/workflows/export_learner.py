"""`export --learn` and `export --client`: headers whose weights change on the board."""

from pathlib import Path
from typing import Any

from robotrl.agents.protocols import Agent, Setup
from robotrl.config.settings import parse_named
from robotrl.config.stored import run_holding
from robotrl.core.errors import UserError
from robotrl.core.files import write_atomically
from robotrl.export.c_source import check_prefix, fill, template
from robotrl.export.exporting import Request, require_replaceable
from robotrl.export.learning_check import check_learner
from robotrl.export.learning_header import learning_header
from robotrl.export.provenance import titled
from robotrl.learning.checkpoint import read_checkpoint
from robotrl.policies.folder import find_policy, read_description


def client_text() -> str:
    return fill("".join(map(template, ("client_opening.h", "noise.h", "network.h", "client.h"))), "robotrl")


def export_client(out: Path) -> dict[str, Any]:
    _require_header(out)
    write_atomically(out, client_text().encode())
    return {"header": str(out)}


def export_learner(run: Path, out: Path, request: Request) -> dict[str, Any]:
    _require_header(out)
    check_prefix(request.prefix)
    if request.precision != "float32":
        raise UserError("learning needs floating point. Leave --precision out.")
    if request.target not in (None, "cortex-m4"):
        raise UserError(
            f"learning needs floating point, which {request.target} lacks. Use --target cortex-m4."
        )
    agent, summary = stored_agent(run)
    header = learning_header(agent, titled(summary, agent.policy), request.prefix, request.ram_bytes)
    if header.flash_bytes > (request.flash_bytes or header.flash_bytes):
        raise UserError(
            f"learning needs {header.flash_bytes:,} bytes of flash, and --flash allows "
            f"{request.flash_bytes:,}. Train smaller networks, such as agent.hidden=[32,32]."
        )
    measured = check_learner(agent, header, request.prefix, request.target)
    write_atomically(out, header.text.encode("ascii"))
    sizes = {
        "flash_bytes": header.flash_bytes,
        "ram_bytes": header.ram_bytes,
        "replay_steps": header.replay_steps,
    }
    return {"header": str(out), **sizes, **measured}


def describe_learner(result: dict[str, Any]) -> str:
    lines = [
        "wrote {header}, which learns"
        + " with a replay of {replay_steps:,} steps" * bool(result["replay_steps"]),
        "Needs at most {flash_bytes:,} bytes of flash and {ram_bytes:,} of RAM",
    ]
    if "modelled_cycles" in result:
        lines.append(
            "Cortex-M4 in QEMU: {instructions:,} instructions and {modelled_cycles:,} modelled cycles a step"
        )
    return "\n".join(lines).format(**result)


def stored_agent(path: Path) -> tuple[Agent, str]:
    """As its checkpoint left it, and what it is in words."""
    policy = find_policy(path)
    checkpoint = policy.parent / "checkpoint.safetensors"
    if not (run_holding(policy) and checkpoint.is_file()):
        raise UserError(f"{path} holds no critic to learn with. Name the whole run.")
    spec, (tensors, progress) = read_description(policy).spec, read_checkpoint(checkpoint)
    agent: Agent = parse_named("agent", progress.agent, "agent").build(Setup(spec, has_demonstrations=True))
    agent.load_state_dict(tensors)
    name = progress.agent["name"]
    return agent, f"{name} learner for {spec.name} after {progress.updates} updates, from robotrl."


def _require_header(out: Path) -> None:
    if out.suffix.lower() in (".onnx", ".zip"):
        raise UserError("--learn and --client write a C header. Give --out a name that ends in .h.")
    require_replaceable(out)
