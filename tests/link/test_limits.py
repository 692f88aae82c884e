"""What is past a limit is refused by name, and the other actors go on."""

import dataclasses
import threading
from contextlib import closing

import pytest
import zmq

from robotrl.acting.seeds import Seeds
from robotrl.config.schema import Options
from robotrl.core.errors import UserError
from robotrl.core.signals import Stop
from robotrl.core.specs import MAX_ARRAYS, ObservationSpec
from robotrl.link import keys, wire
from robotrl.link import server as server_module
from robotrl.link.connection import Connection
from robotrl.policies.folder import PackedPolicy, pack_policy
from robotrl.storage.spool import Spool
from robotrl.workflows.uplink import Source, Uplink
from support.actors import actor_for, stamp_env
from support.agents import build_agent
from support.commands import refusal, result_of, succeed, wait_for
from support.links import actor, deliver, learner, raw_socket
from support.stamps import SPEC, episode_records


def test_an_actor_too_many_is_refused_until_one_leaves(address, tmp_path, monkeypatch):
    monkeypatch.setattr(server_module, "MAX_ACTORS", 2)
    with learner(address, tmp_path / "run") as server, actor(address, tmp_path / "a") as first:
        with actor(address, tmp_path / "b") as second:
            wait_for(lambda: first.news and second.news)
            with pytest.raises(UserError, match="already serves 2 actors"):
                deliver(address, tmp_path / "c", episode_records(1, 3))
        deliver(address, tmp_path / "c")
        assert server.stored_steps == 3


def test_too_many_arrays_records_or_levels_are_refused(address, tmp_path):
    with pytest.raises(UserError, match="more than 1024 arrays"):
        dataclasses.replace(
            SPEC, observations=tuple(ObservationSpec(str(n), ()) for n in range(MAX_ARRAYS + 1))
        )
    deep, flood = {}, wire.Upload(episode_records(1, 0)[:1] * (wire.MAX_RECORDS + 1))
    hellos = [wire.Hello("a", SPEC, {"x": "y" * wire.MAX_HELLO_BYTES}), wire.Hello("a", SPEC, deep)]
    for _ in range(wire.MAX_HELLO_DEPTH):
        deep = deep.setdefault("x", {})
    with learner(address, tmp_path / "run") as server, zmq.Context() as context:
        for request, cause in zip([flood, *hellos], ["length <= 10000", "1 MB", "32 levels"], strict=True):
            with (
                closing(Connection(context, address, keys.own_keys())) as link,
                pytest.raises(UserError, match=cause),
            ):
                link.ask(request, 30)
        deliver(address, tmp_path / "spool", episode_records(1, 2))
        assert server.stored_steps == 2


def test_an_actor_that_floods_and_never_reads_does_not_hold_the_others_up(address, tmp_path):
    with (
        learner(address, tmp_path / "run") as server,
        zmq.Context() as context,
        raw_socket(context) as bad,
    ):
        server.publish(PackedPolicy(b"{}", bytes(4 << 20)))
        bad.linger, bad.rcvhwm = 0, 1
        bad.connect(address.endpoint)
        bad.send(wire.encode(wire.Hello("bad", SPEC, {})))
        for frame in [wire.encode(wire.Pull()), b"noise"] * 400:
            bad.send(frame)
        deliver(address, tmp_path / "spool", episode_records(1, 500), on_weights=lambda weights: None)
        assert server.stored_steps == 500


def test_a_revoked_key_is_dropped_in_mid_run_and_the_other_goes_on(address, tmp_path, monkeypatch):
    tokens = {name: succeed("pair", "--name", name).out.split()[-1] for name in ("left", "right")}
    with learner(address, tmp_path / "run") as server:
        monkeypatch.setenv("ROBOTRL_TOKEN", tokens["left"])
        with actor(address, tmp_path / "left") as left:
            monkeypatch.setenv("ROBOTRL_TOKEN", tokens["right"])
            with actor(address, tmp_path / "right") as right:
                wait_for(lambda: left.news and right.news)
                assert result_of("pair", "--revoke", "left")["actors"] == ["right", "this-host"]
                with pytest.raises(UserError, match="revoked"):
                    wait_for(left.check)
                right.spool.append(episode_records(1, 3))
                wait_for(lambda: server.stored_steps == 3)
    assert "Did you mean right" in refusal("pair", "--revoke", "rigth")
    assert "no actor's key" in refusal("pair", "--revoke", "../learner") and keys.learner_secret()


def test_a_full_spool_pauses_a_real_robot_which_goes_on_once_it_drains(address, tmp_path):
    env, stop = stamp_env(real=True), Stop()
    policy = pack_policy(build_agent("rlpd", spec=env.spec).policy, "rlpd", {}, 0)
    with (
        closing(Spool(tmp_path / "spool", env.spec, durable=False, limit_gb=5e-6)) as spool,
        closing(
            Uplink(
                address,
                spool,
                Source(env.spec, {}, True, 1, lambda _: None, 1e9),
                Options(writer_queue_s=99),
                stop,
            )
        ) as uplink,
    ):
        with learner(address, tmp_path / "run", spec=env.spec) as server:
            server.publish(policy)
            wait_for(lambda: not uplink.blocked())
        robot = actor_for(env, uplink.weights.current, uplink, Seeds(0, "x"), stop=stop, enable_motion=True)
        robot._after_step = lambda: wait_for(
            lambda: spool.pending_steps + spool.delivered_steps >= robot.stats.decisions
        )
        thread = threading.Thread(target=robot.run, args=(100,), daemon=True)
        thread.start()
        wait_for(lambda: "the spool is full" in (robot.supervisor._reminder._text or ""))
        assert 10 < robot.stats.decisions == spool.pending_steps < 40
        with learner(address, tmp_path / "run", spec=env.spec) as server:
            thread.join()
            assert uplink.deliver(stop) and server.stored_steps == 100
