"""Builds a header into a program that answers one step at a time, on this host."""

import os
import select
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from importlib.resources import files
from itertools import accumulate
from pathlib import Path
from typing import Self

import numpy as np

from robotrl.core.errors import CheckFailed, UserError
from robotrl.core.specs import Array
from robotrl.export.c_source import fill
from robotrl.export.interpreter import Inputs, Outputs
from robotrl.export.program import Program

BUILD_TIMEOUT_S = 900
STEP_TIMEOUT_S = 60


@dataclass(frozen=True)
class Build:
    """What there is to compile, and its sizes in floats. With no logits, it is built as a user would."""

    header: str
    prefix: str
    obs: int
    act: int
    state: int = 0
    logits: int = 0
    doubles: bool = False  # the observation's type
    pictures: tuple[int, ...] = ()  # the bytes of each camera's frames

    @classmethod
    def of(cls, program: Program, header: str, prefix: str, *, trace: bool) -> Self:
        sizes = program.obs_size, program.spec.action_size, program.state_size, program.logit_size * trace
        return cls(header, prefix, *sizes, program.origin is not None, program.picture_bytes)

    @property
    def defines(self) -> list[str]:
        *starts, end = accumulate(self.pictures, initial=4 * self.obs * (1 + self.doubles))
        sizes = {"OBS": -(-end // 4), "ACT": self.act, "STATE": self.state, "LOGITS": self.logits}
        places = [f"-DPICTURES={','.join(f'AT({start})' for start in starts)}"] * bool(starts)
        return [*(f"-D{name}={size}" for name, size in sizes.items()), *places]

    def words(self, inputs: Inputs) -> Array:
        """The observations and then the pictures, as the floats in which the harness holds their bytes."""
        obs = np.ascontiguousarray(inputs.obs, np.float64 if self.doubles else np.float32).view(np.uint8)
        spare = np.zeros((len(obs), -sum(self.pictures) % 4), np.uint8)
        return np.hstack([obs, *(x.reshape(len(x), -1) for x in inputs.pictures), spare]).view(np.float32)


def find_compiler() -> list[str] | None:
    try:
        options = [shlex.split(os.environ["CC"])] if os.environ.get("CC") else [["cc"], ["gcc"], ["clang"]]
    except ValueError as error:
        raise UserError(f"CC is not a command: {error}. Fix it, or unset it.") from None
    return next((words for words in options if words and shutil.which(words[0])), None)


class Runner:
    """A process, so that a header that crashes cannot take robotrl down with it."""

    place = "on this host"

    def __init__(self, build: Build, flags: Sequence[str] = ()) -> None:
        self.build = build
        with ExitStack() as stack:
            self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="robotrl-")))
            for source in files(__package__).joinpath("harness").iterdir():
                (self.folder / source.name).write_text(fill(source.read_text(), build.prefix))
            (self.folder / "exported.h").write_text(build.header, encoding="utf-8")
            command = self._compile(flags)
            errors = stack.enter_context((self.folder / "errors").open("wb"))
            # In its own session, Ctrl-C reaches only us. It ends when its input closes.
            self._process = subprocess.Popen(
                command,
                bufsize=0,
                cwd=self.folder,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                start_new_session=True,
            )
            stack.enter_context(self._process)
            stack.callback(self._process.kill)
            self._cleanup = stack.pop_all()

    def run(self, inputs: Inputs) -> Outputs:
        build, replies = self.build, []
        assert self._process.stdin
        for request in np.hstack([build.words(inputs), inputs.state.astype(np.float32)]):
            with suppress(BrokenPipeError):  # the missing reply reports it
                self._process.stdin.write(request.tobytes())
            replies.append(self._read(4 * (build.state + build.act + build.logits)))
        table = np.frombuffer(b"".join(replies), np.float32).reshape(len(replies), -1)
        state, action, logits = np.split(table, [build.state, build.state + build.act], axis=1)
        return Outputs(action, state, logits if build.logits else None)

    def close(self) -> None:
        self._cleanup.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _compile(self, flags: Sequence[str]) -> list[str]:
        """Returns the command that serves."""
        compiler = find_compiler()
        if not compiler:
            raise UserError("no C compiler was found to build the header. Install gcc, or set CC.")
        options = ["-std=c99", "-O2", *self.build.defines, *flags]
        self._tool(*compiler, *options, "host.c", "call.c", "-o", "serve", "-lm")
        return [str(self.folder / "serve")]

    def _tool(self, *command: str) -> str:
        try:
            done = subprocess.run(
                command, cwd=self.folder, capture_output=True, check=False, timeout=BUILD_TIMEOUT_S
            )
        except subprocess.TimeoutExpired:
            raise CheckFailed(f"{command[0]} did not finish in {BUILD_TIMEOUT_S} s.") from None
        if done.returncode:
            raise CheckFailed(f"the header failed to build {self.place}: {_brief(done.stderr)}")
        return done.stdout.decode(errors="replace")

    def _read(self, size: int) -> bytes:
        stream, reply = self._process.stdout, b""
        assert stream
        while len(reply) < size:
            poller = select.poll()
            poller.register(stream, select.POLLIN)
            if not poller.poll(1000 * STEP_TIMEOUT_S):
                raise CheckFailed(f"the header gave no action in {STEP_TIMEOUT_S} s {self.place}.")
            if not (part := stream.read(size - len(reply))):
                why = _brief((self.folder / "errors").read_bytes())
                raise CheckFailed(f"the header crashed {self.place}. {why}".strip())
            reply += part
        return reply


def _brief(output: bytes) -> str:
    return " ".join(output.decode(errors="replace").split())[:500]
