import argparse
from typing import Any

from robotrl.core.logging import log
from robotrl.core.signals import stop_on_signals
from robotrl.link.address import Address

DEFAULT_ADDRESS = "127.0.0.1:8000"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("policy", metavar="RUN", help="a run, or a policy folder")
    parser.add_argument("--bind", default=DEFAULT_ADDRESS, metavar="HOST:PORT", help="default %(default)s")
    parser.add_argument("--device", default="auto", help="cpu, cuda or cuda:N; default %(default)s")
    parser.epilog = (
        f"example: robotrl serve runs/pick, and then robotrl eval base=ws://{DEFAULT_ADDRESS} task=pick_cube"
    )


def run(arguments: argparse.Namespace) -> dict[str, Any]:
    with stop_on_signals() as stop:
        from robotrl.bases import openpi
        from robotrl.bases.server import PolicyService, serving
        from robotrl.compile.cpu import torch_threads
        from robotrl.learning.devices import choose_device
        from robotrl.link.keys import keys_folder
        from robotrl.policies.folder import read_policy

        address, policy = Address.parse(arguments.bind), read_policy(arguments.policy).policy
        service = PolicyService(policy, openpi.given_key() or openpi.own_key(create=True) or "")
        with torch_threads(1):
            policy.prepare(choose_device(arguments.device))
            with serving(service, address):
                place = openpi.KEY_VARIABLE if openpi.given_key() else keys_folder() / "serve.key"
                log.info(f"serving {arguments.policy} on ws://{address}, to those with the key in {place}")
                if not address.is_loopback:
                    log.warning("warning: ws:// is not encrypted, so use it only on a network that you trust")
                while not stop.wait(3600):
                    pass
    return {"answers": service.answers}
