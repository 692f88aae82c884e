"""`--robot serial`."""

from dataclasses import dataclass
from typing import Annotated, NoReturn

import msgspec

from robotrl.core.errors import UserError


@dataclass(frozen=True)
class SerialSettings:
    """A board that runs the policy itself, through the client of `robotrl export --client`."""

    # The serial port, such as /dev/ttyACM0, or socket://HOST:PORT for an emulator.
    port: str | None = None
    # Bits a second. A USB port ignores it.
    baud: Annotated[int, msgspec.Meta(ge=1200, le=100_000_000)] = 921_600
    # The board goes on for at most this long after it last heard the actor, and then gives its safe action.
    silence_s: Annotated[float, msgspec.Meta(ge=0.05, le=10)] = 0.5

    simulated = False

    def open(self, needs: object = None) -> NoReturn:
        raise UserError(
            "a serial board runs its own policy, so only `robotrl actor` joins it. Put a trained policy "
            "on it with `robotrl export`."
        )
