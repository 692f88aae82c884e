import pytest

from robotrl.config.compose import calibration_file, compose, configs_folder
from robotrl.config.yaml_files import write_yaml
from robotrl.core import registry

REQUIRED = {
    "metaworld": ["task.id=reach"],
    "gym": ["task.id=Pendulum-v1"],
    "dmc": ["task.id=cartpole-swingup"],
    "function": ["teleop.function=expert:act"],
    "franka": ["robot.host=arm"],
}
SHIPPED = sorted((path.parent.name, path.stem) for path in configs_folder().glob("*/*.yaml"))


@pytest.mark.parametrize(("group", "name"), SHIPPED)
def test_every_shipped_config_composes_and_survives_a_round_trip(group, name, tmp_path):
    topic_map = configs_folder().parent / "examples/ros2/sim_map.yaml"
    arm = ["robot.python=python", "robot.type=arm", "robot.joints.a={low:0,high:1}", "robot.home.a=0"]
    required = {**REQUIRED, "ros2": [f"robot.map={topic_map}"], "lerobot": arm}.get(name, [])
    groups = ("agent", "task", "robot", "teleop")
    resolved = compose([f"{group}={name}", *required]).resolved(*groups)
    assert group == "experiment" or resolved[group]["name"] == name
    write_yaml(tmp_path / "saved.yaml", resolved)
    assert compose([], tmp_path / "saved.yaml").resolved(*groups) == resolved


@pytest.mark.parametrize("group", ["agent", "task", "robot", "teleop"])
def test_every_registered_name_has_a_config(group):
    assert registry.names(group) == [name for shipped, name in SHIPPED if shipped == group]


def test_words_win_over_the_file_and_the_file_over_the_experiment(tmp_path):
    (tmp_path / "mine.yaml").write_text("steps: 7\nseed: 2\nagent: {name: sac, n_step: 4}\n")
    config = compose(["agent.critics=5", "seed=3", "experiment=pendulum"], tmp_path / "mine.yaml")
    agent = config.agent_settings()
    assert (config.options.steps, config.options.seed, config.task_settings().id) == (7, 3, "Pendulum-v1")
    assert (agent.critics, agent.n_step, agent.layer_norm) == (5, 4, False)


def test_a_key_may_be_typed_before_its_group_and_another_choice_drops_the_old_keys():
    assert compose(["task.id=Pendulum-v1", "task=gym"]).task_settings().id == "Pendulum-v1"
    assert compose(["experiment=pendulum", "task=reach"]).resolved("task") == compose().resolved("task")
    assert compose(["experiment=pick_cube", "teleop=none"]).teleop_settings() is None


@pytest.mark.parametrize("text", ["007", "1e3", "true", "runs/été (2)", "a=b,c", "[draft] x", "it's"])
def test_a_path_stays_as_it_was_typed(text):
    assert compose([f"run={text}"]).options.run == text


def test_hydra_spellings():
    config = compose(
        [
            "+steps=1e4",
            "++agent.hidden=[64, 32]",
            "run='a b'",
            "task=gym",
            "task.id=m:E-v0",
            "task.kwargs={g: 9.8, deep: {on: true}}",
            "agent.discount=null",
        ]
    )
    assert (config.options.steps, config.options.run) == (10_000, "a b")
    assert (config.agent_settings().hidden, config.agent_settings().discount) == ((64, 32), None)
    assert config.task_settings().kwargs == {"g": 9.8, "deep": {"on": True}}


def test_with_no_task_a_robot_takes_the_one_last_calibrated_else_reach():
    assert compose(calibrated_task=True).name("task") == "reach"
    write_yaml(calibration_file(), {"task": {"name": "reach", "episode_steps": 33}})
    assert compose(["task.rate_hz=5"], calibrated_task=True).task_settings().episode_steps == 33
    assert compose(["task=reach"], calibrated_task=True).task_settings().episode_steps != 33
    assert compose().task_settings().episode_steps != 33


def test_a_file_may_spell_keys_with_dots(tmp_path):
    (tmp_path / "mine.yaml").write_text("task.id: Pendulum-v1\ntask: gym\nreplay.capacity: 1e3\n")
    config = compose([], tmp_path / "mine.yaml")
    assert (config.task_settings().id, config.options.replay.capacity) == ("Pendulum-v1", 1000)


def test_only_words_and_python_values_count_as_typed(tmp_path):
    (tmp_path / "mine.yaml").write_text("task: {rate_hz: 5}\n")
    config = compose(["task.episode_steps=9"], tmp_path / "mine.yaml", values=[{"seed": 1}])
    assert config.typed == {"task.episode_steps", "seed"}
