"""Runs each page's commands in order, in an empty folder and at a small size; and checks the shipped configs."""

import glob
import json
import re
import shlex
import sys
from itertools import groupby
from pathlib import Path

import gin
import gymnasium as gym
import numpy as np
import pytest
import torch
from toy_battles import hold_simulator, replay, replay_name
from toy_runs import TINY, flags, hold_metadrive, run, tensors

from ginrl.data.pokemon import Vocabulary, battle_spaces
from ginrl.envs.driving.env import ACTIONS, OBSERVATIONS
from ginrl.envs.driving.task import MetaDriveTask
from ginrl.envs.pokemon.simulator import Simulator
from ginrl.envs.wrappers import SCRIPTED_ACTION
from ginrl.experiments import Experiment
from ginrl.experiments.cli import cli
from ginrl.experiments.commands.playback import collect
from ginrl.experiments.commands.sweep.checking import check_configs
from ginrl.experiments.commands.sweep.grid import grid
from ginrl.experiments.commands.sweep.slurm import sbatch_options
from ginrl.experiments.loading.request import ConfigRequest
from ginrl.experiments.storage.folder import RunFolder
from ginrl.experiments.storage.study import StudyFolder

ROOT = Path(__file__).parents[1]
PAGES = {path.name: path.read_text(encoding="utf-8") for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
# By test_docs.py, test_tutorial_sweep.py and test_from_logs.py.
FOLLOWED = ("tutorial.md", "extending.md", "robot.md", "tutorial-sweep.md", "tutorial-logs.md")
FENCE = re.compile(r"^ *```(\w*)\n(.*?)^ *```", re.DOTALL | re.MULTILINE)
PLACEHOLDERS = {"CONFIG": "quickstart", "RUN": "runs/pendulum", "$@": "quickstart", "${@/#/-b}": "-bPPO.clip=0.1"}


def commands(text):
    """The arguments of each ginrl command in a page's fenced or indented code, without any launcher before it."""

    def indented(fence):
        return "" if fence[1] in ("python", "gin") else re.sub(r"(?m)^", "    ", fence[2])

    for line in re.findall(r"(?m)^    .*\bginrl\b.*", FENCE.sub(indented, text).replace("\\\n", " ")):
        lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
        lexer.whitespace_split = True
        for _, simple in groupby(lexer, lambda word: set(word) <= set("();<>|&")):
            words = [PLACEHOLDERS.get(word, word) for word in simple]
            starts = [i for i, word in enumerate(words[:-1]) if Path(word).name in ("ginrl", "ginrl.experiments")]
            yield from (words[start + 1 :] for start in starts[:1])


def resolve(words):
    """The click command that the words name, and the words after its name."""
    command = cli
    while words and words[0] in getattr(command, "commands", {}):
        command, words = command.commands[words[0]], words[1:]
    return command, words


# Stand-ins for what a reader brings


def episodes(env):
    return lambda path: collect(None, ConfigRequest([TINY], env=env), "random", 2, path)


def finished_runs(path):
    """Each name is a method of its own, and a pattern stands for two seeds."""
    method = f"Cue.prize = {len(path.name)}.0"
    for seed in range(1 + path.name.count("*")):
        run(str(path).replace("*", str(seed)), "Experiment.epochs = 1", f"Run.seed = {seed}", method)


def pendulum_data(path):
    arrays = {"observations": np.zeros((12, 3)), "actions": np.zeros((12, 1)), "rewards": -np.ones(12)}
    with path.open("wb") as file:  # content picks the reader, not the name
        np.savez(file, **arrays, terminals=np.zeros(12), timeouts=[0, 0, 1] * 4)


def maze_data(path):
    pytest.importorskip("gymnasium_robotics", reason="needs the robotics extra")
    bindings = ["GymTask.kwargs = {'continuing_task': False}", "GymTask.max_episode_steps = 20"]
    collect(None, ConfigRequest([TINY], bindings, "gymnasium_robotics:PointMaze_Large-v3"), "random", 2, path)


def save_for_import(weights, path):
    """Our names pass through the import unchanged, but for a norm's."""
    path.parent.mkdir(parents=True, exist_ok=True)
    torch.save({re.sub(r"\.norm(\.weight|\.bias)$", r".norm.norm\1", k): v for k, v in weights.items()}, path)


def amago_policy(path):
    run("source", "GymTask.env_id = 'CartPole-v1'", "Experiment.epochs = 0")
    save_for_import(tensors(Path("source"), 0), path)


def metamon_policy(path):
    Path("allreplaysv3.json").write_text('{"<blank>": 0}')
    sizes = list(smaller(ConfigRequest(["pokemon_small_rl"]).load(), []))
    with ConfigRequest(["pokemon_small_rl"], sizes).load().active(), gin.config_scope("pretrain"):
        save_for_import(Experiment().make_learner(battle_spaces(Vocabulary("allreplaysv3.json"))).state_dict(), path)


def replays(path):
    pytest.importorskip("poke_env", reason="needs the pokemon extra")
    path.mkdir()
    for number in range(3):
        (path / replay_name(number)).write_bytes(replay())


def catalogue(path):
    blank = dict.fromkeys(["full_description", "small_description", "pricing", "customization_options"], "")
    items = [{"asin": f"B{n}", "name": "Hat", "query": "hat", "product_category": "Hats", **blank} for n in range(8)]
    wish = {"attributes": ["red"], "instruction": "Find a red hat", "instruction_attributes": ["red"]}
    path.mkdir(parents=True)
    (path / "items_shuffle.json").write_text(json.dumps(items))
    (path / "items_ins_v2.json").write_text(json.dumps({item["asin"]: wish for item in items}))


INPUTS = {
    "pendulum.h5": pendulum_data,
    "pointmaze.hdf5": maze_data,
    "amago_run/buffer": episodes("CartPole-v1"),
    "policy.pt": amago_policy,
    "small-rl/ckpts/policy_weights/policy_epoch_40.pt": metamon_policy,
    "model.gin": lambda path: path.write_text(TINY.read_text()),
    "metamon_operative.gin": lambda path: path.write_text("Agent.tau = 0.003"),
    "parsed-replays/": replays,
    **dict.fromkeys(["runs/pendulum", "runs/base", "runs/naive-seed*", "runs/fasb-seed*"], finished_runs),
}


class Road(gym.Env):
    """MetaDrive's spaces and reports, without the seconds that each of its workers takes to start."""

    observation_space, action_space = OBSERVATIONS, ACTIONS

    def __init__(self, script):
        self.scripted = {SCRIPTED_ACTION: np.zeros(2, np.float32)} if script else {}

    def reset(self, *, seed=None, options=None):
        return np.zeros(259, np.float32), {}

    def step(self, action):
        info = {"success": 1, "collision": 1, "offroad": 0, "timeout": 0, "route": 1, "clearance": 0, "cost": 1}
        return np.zeros(259, np.float32), 1.0, True, False, info | self.scripted


# Making a command small

MOST = {
    **{f"Experiment.{name}": 2 for name in ("train_batches_per_epoch", "train_scenarios_per_epoch", "group_size")},
    **{f"Experiment.{name}": 2 for name in ("batch_size", "parallel_actors", "eval_actors")},
    **{f"Experiment.{name}": 3 for name in ("dev_episodes", "heldout_episodes")},
    **{f"Experiment.{name}": 8 for name in ("train_timesteps_per_epoch", "max_eval_steps")},
    **{f"TformerTrajEncoder.{name}": 16 for name in ("d_model", "d_ff")},
    **{"Experiment.epochs": 1, "Actor.d_hidden": 16, "NCritics.d_hidden": 16},
    **{"LanguageAgent.max_prompt_tokens": 64, "LanguageAgent.max_response_tokens": 24},
}
NARROW_MODEL = [
    "LanguageAgent.model_type = @RandomModel",
    "RandomModel.vocabulary = @generated_shop_words()",
    "RandomModel.config = {'hidden_size': 8, 'intermediate_size': 8, 'num_hidden_layers': 1,"
    " 'num_attention_heads': 2, 'num_key_value_heads': 1}",
]


def smaller(config, typed):
    """Bindings that lower each phase's sizes to MOST. What the command itself sets may be twice that, so that a
    command that extends a run still does."""
    for phase in config.value("Run.phases", ["train"]):
        for key, most in MOST.items():
            if key.startswith("Tformer") and any("traj_encoder_type" in binding for binding in typed):
                continue
            most *= 2 if any(key in binding for binding in typed) else 1
            if (config.value(f"{phase}/{key}", getattr(Experiment, key.partition(".")[2], 0)) or 0) > most:
                yield f"{phase}/{key} = {most}"
    yield "Experiment.env_mode = 'sync'"
    yield "Experiment.log_to_wandb = False"  # its start takes seconds, and test_tracking.py has it


def provide(config):
    """Bindings for stand-ins of a download and of other people's products. Skips the test where an extra is missing."""
    task, bindings = config.value("Experiment.task"), []
    if task == "@MetaDriveTask()":
        hold_metadrive()
    if task == "@PettingZooTask()":
        pytest.importorskip("pettingzoo", reason="needs the multiagent extra")
    if task == "@ShowdownTask()":
        hold_simulator()
        bindings.append("ShowdownTask.max_episode_steps = 4")
    if "popgym" in str(config.value("GymTask.env_id")):
        pytest.importorskip("popgym", reason="needs the memory extra")
    if "MinAtar" in str(config.value("GymTask.env_id")):
        pytest.importorskip("minatar", reason="needs the minatar extra")
    if "MiniGrid" in str(config.value("MultiTask.tasks")):
        pytest.importorskip("minigrid", reason="needs the minigrid extra")
    if config.value("Experiment.agent_type") == "@LanguageAgent":
        pytest.importorskip("peft", reason="needs the language extra")
    if config.value("PretrainedModel.name"):
        bindings += NARROW_MODEL
    if products := config.value("WebShopTask.catalogue"):
        if not Path(products).exists():
            catalogue(Path(products))
        bindings += ["WebShopTask.heldout_goals = 3", "WebShopTask.dev_goals = 3"]
    return bindings


def shrinking(words):
    """The further arguments for a command. Click parses it, and its config is loaded, as they were written."""
    command, arguments = resolve(words)
    if command is cli or "--help" in words:
        return []
    given = command.make_context(command.name, list(arguments)).params
    more = ["--episodes", 2] if given.get("episodes") else []
    if command.name == "install":
        hold_simulator()  # so that nothing is downloaded
    if command.name not in ("train", "check", "import") and not given.get("policy"):
        return more  # it reads data, or runs that are small already
    configs = given.get("configs") or given.get("sources") or ()
    stored = RunFolder(given["folder"]) if given.get("folder") and not configs else None
    config = ConfigRequest(configs, given["bindings"], given["env"]).load(stored)
    return [*more, *flags(*smaller(config, given["bindings"]), *provide(config))]


def check_sweep(words):
    """Loads the config of each run, and starts none: their processes could not be made small from here."""
    given = cli.commands["sweep"].make_context("sweep", list(words)).params
    request = ConfigRequest(given["configs"], given["bindings"], given["env"])
    check_configs(grid(request, given["vary"], given["seeds"]), StudyFolder(given["folder"]))
    sbatch_options(given["slurm"])


@pytest.fixture
def empty(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.fixture
def small(empty, ginrl, monkeypatch):
    """Runs a command, once the INPUTS that it names are there."""
    monkeypatch.setattr(MetaDriveTask, "make", lambda self, split, script=None: Road(script))
    monkeypatch.setattr(MetaDriveTask, "exclusive", False)
    monkeypatch.setattr("ginrl.envs.manipulation.cube.PLAY_STEPS", 20)
    held = Simulator.shared()  # so that Node, if a command needs it, starts only once

    def command(*words):
        if words[0] == "sweep":
            return check_sweep(words[1:])
        if words[0] == "dashboard":  # it would write to the reader's account, so only test_tracking.py's server gets it
            return cli.commands["dashboard"].make_context("dashboard", list(words[1:]))
        for before, word in zip(words, words[1:], strict=False):
            if word in INPUTS and before not in ("--dir", "--out") and not glob.glob(word):
                INPUTS[word](Path(word))
        expanded = [path for word in words for path in sorted(glob.glob(word)) or [word]]
        return ginrl(*expanded, *shrinking(expanded))

    yield command
    del held


@pytest.mark.parametrize("page", [name for name in PAGES if name not in FOLLOWED and any(commands(PAGES[name]))])
def test_a_page_s_commands_run(page, small):
    for language, text in FENCE.findall(PAGES[page]):
        if language == "gin" and (name := re.match(r"# (\w+\.gin)\n", text)):
            Path(name[1]).write_text(text)
    for words in commands(PAGES[page]):
        try:
            small(*words)
        except Exception as error:
            error.add_note(f"In {page}: ginrl {shlex.join(words)}\nA file that the reader brings belongs in INPUTS.")
            raise


@pytest.mark.parametrize("page", FOLLOWED)
def test_a_followed_page_has_its_commands_where_they_are_run(page):
    assert not list(commands(FENCE.sub(lambda fence: "" if fence[1] == "bash" else fence[0], PAGES[page])))


@pytest.mark.parametrize("page", PAGES)
def test_commands_and_flags_in_the_prose_exist(page):
    for span in re.findall(r"`ginrl\s([^`]+)`", FENCE.sub("", PAGES[page])):
        command, words = resolve(span.split())
        assert not hasattr(command, "commands") or all(word.startswith("-") for word in words), span
        known = {"--help", *(flag for parameter in command.params for flag in parameter.opts)}
        assert set(re.findall(r"(?<![\w-])--?[a-z][\w-]*", span)) <= known, span


def test_commands_are_found_however_they_are_written():
    page = """ginrl is no command here, nor is `ginrl configs`.

    cd ginrl && X=1 .venv/bin/ginrl check a.gin \\
        -b 'A.b = 1' > full.gin  # ginrl prints it
```python
from ginrl import data
```
```
accelerate launch -m ginrl.experiments train b.gin &
```
"""
    assert list(commands(page)) == [["check", "a.gin", "-b", "A.b = 1"], ["train", "b.gin"]]


# test_cli.py checks the configs that need no more than --env and --data.


def test_a_driving_arm_passes_check_once_its_base_is_there(small, ginrl, caplog):
    hold_metadrive()
    sync, arms = flags("Experiment.env_mode = 'sync'"), [f"driving_{arm}" for arm in ("naive", "fixed_budget", "fasb")]
    for arm in arms:
        assert "runs/driving_base is not a ginrl run" in ginrl("check", arm, *sync, status=2).err
    shared_with_arms = "-bsearch/MetaDriveTask.train = (2000, 2500)"  # the small search tries only two scenarios
    open_gate = flags(*(f"gate/Screen.{each}" for each in ("least_success=0", "least_route=0", "most_timeouts=1")))
    small("train", "driving_base", "--dir", "runs/driving_base", shared_with_arms, *open_gate)
    caplog.clear()
    for name in ("driving_base", *arms):
        assert "trained parameters" in ginrl("check", name, *sync).err
    assert not [record.message for record in caplog.records if record.levelname == "WARNING"]


@pytest.mark.parametrize(
    "words", ["webshop_qwen", "webshop_smollm", "webshop_smollm_noise", "pokemon_small_rl --data parsed-replays/"]
)
def test_a_config_for_other_people_s_files_passes_check_on_stand_ins(words, small, caplog):
    assert "trained parameters" in small("check", *words.split()).err
    warnings = [record.message for record in caplog.records if record.levelname == "WARNING"]
    replaced = r"This run builds nothing that these bindings apply to: (PretrainedModel\.\w+(, )?)+"  # by NARROW_MODEL
    assert not [warning for warning in warnings if not re.fullmatch(replaced, warning)]


@pytest.mark.parametrize(
    "words, lacking",
    [
        ("offline", "--data"),
        ("offline --env CartPole-v1", "--data"),
        ("offline_to_online --env Pendulum-v1", "--data"),
        ("offline_to_online --data pendulum.h5", "--env"),
        ("online", "--env"),
        ("ppo", "--env"),
    ],
)
def test_check_names_the_flag_that_a_config_lacks(words, lacking, empty, ginrl):
    pendulum_data(Path("pendulum.h5"))
    assert lacking in ginrl("check", *words.split(), status=2).err


@pytest.mark.parametrize(
    "name, extra, package",
    [
        ("driving_base", "driving", "metadrive"),
        ("kaz_ppo", "multiagent", "pettingzoo"),
        ("pokemon_cpu", "pokemon", "poke_env"),
        ("webshop_tiny", "language", "transformers"),
    ],
)
def test_check_names_the_extra_that_a_config_lacks(name, extra, package, empty, ginrl, monkeypatch):
    monkeypatch.setitem(sys.modules, package, None)
    assert f"'{extra}' extra" in ginrl("check", name, status=2).err


def test_check_names_the_simulator_that_a_config_lacks(empty, ginrl, monkeypatch):
    pytest.importorskip("poke_env", reason="needs the pokemon extra")
    monkeypatch.setenv("GINRL_SHOWDOWN", "nowhere")
    assert "ginrl install showdown" in ginrl("check", "pokemon_cpu", status=2).err
