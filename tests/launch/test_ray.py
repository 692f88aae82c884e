import pytest

from robotrl.link import keys
from robotrl.workflows.uplink import MAX_LEAD
from support.commands import STAMP, TINY, Process, succeed, wait_for
from support.diaries import steps_taken, stored_stamps, stored_steps
from support.faults.oracle import rows
from support.ray_cluster import ADDRESS, HEAD, WORKER, two_nodes


@pytest.fixture(scope="module")
def cluster():
    with two_nodes() as cluster:
        yield cluster


def on(cluster, folder, *words):
    environment = {**cluster.environment, "ROBOTRL_HOME": str(keys.keys_folder().parent)}
    return Process(
        folder, *words, "--ray", ADDRESS, prefix=cluster.namespace.command(), environment=environment
    )


def test_a_sweep_runs_on_ray(cluster, tmp_path):
    with on(cluster, tmp_path, "train", "-m", "seed=0,1", *STAMP, *TINY, "steps=20", "run=sweep") as sweep:
        assert sweep.wait() == 0
    assert [stored_steps(tmp_path / f"sweep/seed={seed}") for seed in (0, 1)] == [20, 20]


def test_a_fleet_outlives_a_node_and_loses_nothing_that_reached_a_spool(cluster, tmp_path):
    run, diary = tmp_path / "run", tmp_path / "diary"
    words = ("fleet", "--actors", 2, *STAMP, f"task.kwargs.diary={diary}", *TINY, "run=run")
    with on(cluster, tmp_path, *words) as fleet:
        wait_for(lambda: [len(steps) > 2 * MAX_LEAD for steps in steps_taken(diary).values()] == [True] * 2)
        assert f"connected to the learner at {HEAD}" in fleet.output and len(keys.admitted()) == 2
        (doomed,) = set(cluster.processes(WORKER)) & set(steps_taken(diary))
        acknowledged = set(rows(run / "episodes.sqlite"))
        cluster.kill_node(WORKER)
        wait_for(lambda: [len(steps) > 2 * MAX_LEAD for steps in steps_taken(diary).values()] == [True] * 3)
        fleet.child.terminate()
        assert fleet.wait() == 0
    assert acknowledged <= set(rows(run / "episodes.sqlite"))
    succeed("data", "verify", run)
    stored = stored_stamps(run)
    # Both nodes share this disk, so the actor's next life also delivers the dead node's spool.
    for process, taken in steps_taken(diary).items():
        assert all(stored.count(s) == 1 for s in taken[: -1 if process == doomed else None] if s[1])
    assert keys.admitted() == {}
