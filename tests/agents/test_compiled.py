import pytest
import torch

from robotrl.compile import kernels
from robotrl.compile.builders import builders
from robotrl.compile.cache import cached
from robotrl.compile.stages import stages_of, without_waiting
from robotrl.core.files import cache_folder
from support.agents import FILMED, build_agent, copy_of_state, random_batch
from support.commands import wait_for

# Every branch of the update: subsets of an ensemble, entropy in the target, cloning, a gripper, a camera.
SETTINGS = (
    "agent.critics=3",
    "agent.entropy_in_target=true",
    "agent.encoder_cloning_weight=1",
    "agent.features=8",
    "agent.convolutions=[[4,4,4]]",
)
# Large enough for the CPU's sparse kernel, and not a multiple of its blocks.
WIDE = ("agent.hidden=[128,134]", "agent.batch_size=130")
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.fixture(scope="module", autouse=True)
def own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.mark.parametrize(("device", "sizes"), [("cpu", WIDE), pytest.param("cuda", (), marks=needs_gpu)])
def test_compiled_and_eager_updates_agree(device, sizes, capsys):
    device = torch.device(device)
    eager, compiled = (
        build_agent("rlpd", *SETTINGS, *sizes, spec=FILMED, device=device, compiled=mode)
        for mode in (False, True)
    )
    for seed in range(8):
        batch = random_batch(eager, seed).to(device)
        if seed == 4:
            batch = batch.replace(state=batch.state * torch.nan)
        expected, found = eager.update(batch), compiled.update(batch)
        torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-4, equal_nan=True)
    assert "cannot compile" not in capsys.readouterr().err
    assert compiled.update_critic.compiled and compiled.update_actor.compiled
    if device.type == "cpu" and kernels.suit_this_process():
        assert list(cache_folder().glob("updates/*.so")), "the sparse kernel was not used"
    assert found["refused_updates"] == 1
    found, expected = copy_of_state(compiled), copy_of_state(eager)
    # Where a gradient is next to nothing, Adam magnifies its rounding, so a rare weight may stray further.
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=2e-4)
    strays = (~found[name].isclose(expected[name], rtol=1e-3, atol=2e-5) for name in found)
    assert sum(int(stray.sum()) for stray in strays) <= 5


def test_a_second_agent_loads_the_cached_update_and_repeats_it_exactly(capsys):
    states = []
    for _ in range(2):
        capsys.readouterr()
        agent = build_agent("rlpd", *SETTINGS, *WIDE, spec=FILMED, compiled=True)
        for seed in range(4):
            agent.update(random_batch(agent, seed))
        states.append(copy_of_state(agent))
    assert "compil" not in capsys.readouterr().err
    torch.testing.assert_close(*states, rtol=0, atol=0)


@pytest.mark.parametrize("sizes", [(), WIDE])
def test_without_a_compiler_the_update_says_so_and_runs_eagerly(sizes, monkeypatch, capsys):
    monkeypatch.setenv("CXX", "no-such-compiler")
    eager, fallen_back = (build_agent("bc", *sizes, compiled=mode) for mode in (False, True))
    for agent in (eager, fallen_back):
        agent.update(random_batch(agent, 0))
    assert "no C++ compiler" in capsys.readouterr().err
    torch.testing.assert_close(copy_of_state(fallen_back), copy_of_state(eager), rtol=0, atol=0)


def test_with_no_waiting_an_agent_trains_eagerly_and_then_switches(capsys):
    eager, switching = (build_agent("bc", "agent.hidden=[8]", compiled=mode) for mode in (False, True))

    def update(seed):
        for agent in (eager, switching):
            agent.update(random_batch(agent, seed))

    with without_waiting():
        update(0)
        torch.testing.assert_close(copy_of_state(switching), copy_of_state(eager), rtol=0, atol=0)
        (stage,) = stages_of(switching)
        assert "compiled in" not in capsys.readouterr().err and not stage.is_native
        wait_for(lambda: builders.is_built(cached(stage.tape, ".pt2"), busy=True), seconds=500)
        update(1), update(2)
    assert stage.is_native
    torch.testing.assert_close(copy_of_state(switching), copy_of_state(eager), rtol=1e-3, atol=1e-5)
    with pytest.raises(ValueError, match="compiled for"):
        switching.update(random_batch(build_agent("bc", "agent.batch_size=1"), 0))
