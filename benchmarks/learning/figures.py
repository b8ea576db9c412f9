"""Every learning figure in the docs, as the command that gives it."""

from dataclasses import dataclass, field, replace
from typing import Any


@dataclass(frozen=True)
class Figure:
    """`words` follow `ginrl`, or name a program of this folder: 'd3rlpy' or 'first-entries'.

    In them {data} is the folder of other people's files, and {needed} the folder of the figure that this one `needs`:
    of the same seed, if that has it. Targets are on heldout, and in the last phase unless they say.
    """

    words: list[str]
    target: float | None = None  # for every seed
    lift: float | None = None  # for every seed, over the first phase with a heldout score
    cpu_limit: int | None = None  # seconds
    metric: str = "mean_return"
    seeds: tuple[int, ...] = (0, 1, 2)
    needs: str | None = None
    peers: tuple[str, ...] = ()  # figures whose mean it should reach
    # By metric, what the mean over seeds should reach. No seed may be more than a fifth under.
    mean_targets: dict[str, float] = field(default_factory=dict)
    per_task: bool = False  # whether each of several tasks has to reach `target`, as well as their mean
    times_data: float | None = None  # for every seed, a target as a multiple of the offline data's mean return
    first_target: float | None = None  # for every seed, in the first phase with a heldout score

    def command(self, seed: int) -> list[str]:
        if self.words[0] == "first-entries":  # it draws nothing at random
            return self.words
        return [*self.words, "--seed", str(seed)]


def flags(*bindings: str) -> list[str]:
    return [word for binding in bindings for word in ("-b", binding)]


NO_MEMORY = flags("Experiment.traj_encoder_type = @FFTrajEncoder", "FFTrajEncoder.d_model = 64")
GRU = flags("Experiment.traj_encoder_type = @GRUTrajEncoder", "GRUTrajEncoder.d_hidden = 64")
GRU += flags("GRUTrajEncoder.d_output = 64", "GRUTrajEncoder.n_layers = 1")

D3RLPY = "{data}/data/offline/d3rlpy_v1/"
DEMOS = "{data}/data/offline/demonstrations/"
CONTROL = "{data}/data/control/"
HOPPER_DATA = CONTROL + "hopper_medium.hdf5"
PENDULUM_DATA = D3RLPY + "pendulum_v1.1.0.h5"
HOPPER_POSITIONS = 5  # the first entries of its observation; the rest are velocities

PEER_TITLES = {"td3bc": "TD3+BC", "iql": "IQL", "sac": "SAC", "cql": "CQL"}
ONLINE_STEPS = 50_000  # the default of `offline_to_online` and `online`
# The last weights of both phases are reported, so that the choice of a checkpoint hides nothing.
SCORE_LAST = flags("Experiment.score_last = True", "finetune/Experiment.select = 'last'")
PRETRAINED = ["--init", "{needed}", *flags("Run.init_checkpoint = 'pretrain'")]


@dataclass(frozen=True)
class Task:
    """A task and its data, on which `offline_to_online` is compared with its controls."""

    env: str
    data: str
    setup: tuple[str, ...] = ()  # more words that define the task
    needs: str | None = None  # the figure that makes the data
    steps: int = ONLINE_STEPS
    heldout_episodes: int = 50

    def train(self, config: str, *words: str) -> list[str]:
        heldout = flags(f"Experiment.heldout_episodes = {self.heldout_episodes}")
        return ["train", config, *words, "--env", self.env, *self.setup, *heldout]

    def offline(self, *words: str) -> list[str]:
        return self.train("offline", *words, "--data", self.data)

    def online(self, config: str, *words: str) -> list[str]:
        budget = [] if self.steps == ONLINE_STEPS else flags(f"Experiment.env_steps = {self.steps}")
        return [*self.train(config, *words), *budget, *SCORE_LAST]

    def offline_to_online(self, *words: str) -> list[str]:
        return self.online("offline_to_online", *words, "--data", self.data)

    def peer(self, algorithm: str, *words: str) -> list[str]:
        return ["d3rlpy", algorithm, "--env", self.env, "--data", self.data, "--steps", str(self.steps), *words]


HOPPER = Task("Hopper-v5", HOPPER_DATA)
HOPPER_RECORDED = Task("Hopper-v5", "{needed}", needs="hopper-data")
HALFCHEETAH = Task("HalfCheetah-v5", CONTROL + "halfcheetah_medium.hdf5")
DOOR = Task("gymnasium_robotics:AdroitHandDoor-v1", "{data}/data/offline/minari/D4RL/door/human-v2")
HIDE_VELOCITIES = flags(
    "GymTask.wrappers = [@KeepObservations]", f"KeepObservations.indices = {list(range(HOPPER_POSITIONS))}"
)
HOPPER_NO_VELOCITY = Task("Hopper-v5", "{needed}", tuple(HIDE_VELOCITIES), needs="hopper-no-velocity-data")
QUICKSTART_TASK = "tasks/cartpole_no_velocity.gin"
CARTPOLE_NO_VELOCITY = Task("CartPole-v1", "{needed}", (QUICKSTART_TASK,), needs="cartpole-no-velocity-data")
CARTPOLE = Task("CartPole-v1", D3RLPY + "cartpole_v1.1.0.h5")
# Its target is a score on 100 episodes, of which the first 50 have easier starts.
PENDULUM = Task("Pendulum-v1", PENDULUM_DATA, heldout_episodes=100)


def peers_on(task: Task, *words: str, algorithms: tuple[str, ...] = ("td3bc", "iql", "sac")) -> dict[str, list[str]]:
    return {algorithm: task.peer(algorithm, *words) for algorithm in algorithms}


def fine_tuning(
    name: str,
    task: Task,
    mean_targets: dict[str, float],
    peers: dict[str, list[str]],
    target: float | None = None,
    cpu_minutes: int = 5,
) -> dict[str, Figure]:
    """`offline_to_online`, and beside it one seed of each control."""
    theirs = {f"{name}-d3rlpy-{algorithm}": Figure(words, seeds=(0,)) for algorithm, words in peers.items()}
    ours = Figure(
        task.offline_to_online(),
        target,
        cpu_limit=60 * cpu_minutes,
        needs=task.needs,
        peers=tuple(theirs),
        mean_targets=mean_targets,
    )
    return {name: ours, f"{name}-scratch": Figure(task.online("online"), seeds=(0,)), **theirs}


def scaled_pendulum(scale: float) -> Figure:
    task = Task("benchmarks/learning/scaled_pendulum.py:ScaledPendulum", data="")
    words = task.online("online", *flags(f"GymTask.kwargs = {{'scale': {scale}}}"))
    return Figure(words, metric="mean_unscaled_return", mean_targets={"mean_unscaled_return": -200})


def tmaze_from_demonstrations(length: int, batch_size: int) -> Figure:
    bindings = flags(
        f"TMaze.length = {length}", f"Experiment.max_seq_len = {length + 1}", f"Experiment.batch_size = {batch_size}"
    )
    return Figure(["train", "tmaze_demonstrations", *bindings], 0.95, cpu_limit=1800)


def popgym(name: str, env: str) -> dict[str, Figure]:
    words = ["train", "memory", "--env", f"popgym-{env}-v0"]
    encoders = {"": [], "-gru": GRU, "-no-memory": NO_MEMORY}
    return {f"popgym-{name}{suffix}": Figure([*words, *encoder]) for suffix, encoder in encoders.items()}


def webshop(*bindings: str) -> Figure:
    """From the shipped config's cloned weights."""
    only_scored = ["clone/Experiment.epochs = 0", "clone/Experiment.script = None"]  # or the script would be scored
    cloned = ["--init", "{needed}", *flags("Run.init_checkpoint = 'clone'", *only_scored)]
    words = ["train", "webshop_tiny", *cloned, *flags(*bindings)]
    return Figure(words, lift=0.5, cpu_limit=600, metric="mean_success", needs="webshop-clone")


def driving(arm: str) -> Figure:
    words = ["train", f"driving_{arm}", "--init", "{needed}"]
    return Figure(words, 0.35, metric="mean_success", seeds=(0,), needs="driving-base")


QUICKSTART_ONLINE = ["online", QUICKSTART_TASK, *flags("Experiment.env_steps = 15000")]

OTHER_CHECKS = {
    **{f"pendulum-scale-{scale}": scaled_pendulum(scale) for scale in (0.001, 1, 1000)},
    "imitation-cartpole": Figure(Task("CartPole-v1", DEMOS + "imitation_cartpole.npz").offline(), 475, seeds=(0,)),
    "stable-baselines-pendulum": Figure(
        Task("Pendulum-v1", DEMOS + "stable_baselines_pendulum.npz", heldout_episodes=100).offline(), -200, seeds=(0,)
    ),
    "pendulum-iql": Figure(PENDULUM.offline("learners/iql.gin"), mean_targets={"mean_return": -200}),
    "pendulum-td3-bc": Figure(PENDULUM.offline("learners/td3_bc.gin"), mean_targets={"mean_return": -200}),
}


def manipulation(task: str, data: str, *bindings: str) -> list[str]:
    return ["train", "manipulation", f"tasks/{task}.gin", "--data", data, *SCORE_LAST, *flags(*bindings)]


def cube(*bindings: str, **judged: Any) -> Figure:
    words = manipulation("cube", "{needed}", "Experiment.heldout_episodes = 50", *bindings)
    return Figure(words, metric="mean_success", needs="cube-data", **judged)


PUSHT = ("Experiment.env_steps = 60000", "Experiment.heldout_episodes = 50")
MANIPULATION = {
    "cube-data": Figure(
        ["collect", "tasks/cube.gin", "--policy", "play", "--episodes", "150"], metric="mean_success", seeds=(0,)
    ),
    "cube": cube(cpu_limit=600, mean_targets={"mean_success": 0.95}),
    "cube-no-chunks": cube("Agent.chunk_length = 1", seeds=(0,)),
    "cube-no-selection": cube("SelectionObjective.proposals = 1", "SelectionObjective.radius = 0.0", seeds=(0,)),
    "cube-no-editor": cube("SelectionObjective.radius = 0.0", seeds=(0,)),
    "pusht": Figure(
        manipulation("pusht", "{data}/data/pusht/pusht.hdf5", *PUSHT),
        cpu_limit=600,
        metric="mean_best_coverage",
        mean_targets={"mean_best_coverage": 0.95},
    ),
}

MAZE = ["train", "goals", "--env", "gymnasium_robotics:PointMaze_Large-v3", "--data", CONTROL + "pointmaze_poor.hdf5"]
MAZE += flags("GymTask.kwargs = {'continuing_task': False}")
REACH = ["train", "goals", "--env", "gymnasium_robotics:FetchReach-v4"]
REACH += flags("pretrain/Experiment.epochs = 0", "finetune/Agent.offline_coeff = 0.0")  # it has no data
REACH += flags("Agent.gamma = 0.95", "Agent.n_step = 1")  # a goal is a few steps away
REACH += flags("Experiment.env_steps = 18000", "Experiment.parallel_actors = 8", "Agent.compile = False")
REACH += flags("Experiment.dev_episodes = 10", "Experiment.heldout_episodes = 50", "Experiment.eval_actors = 10")
BREAKOUT = ["--env", "MinAtar/Breakout-v1"]
STOP_PPO_EARLY = flags("Experiment.stop = {'recent/mean_return': 4}", "Experiment.select = 'last'")

GOALS_TASKS_AND_PIXELS = {
    "maze": Figure(MAZE, 0.9, cpu_limit=1800, metric="mean_success"),
    "maze-no-relabelling": Figure([*MAZE, *flags("Hindsight.share = 0.0")], metric="mean_success", seeds=(0,)),
    "reach": Figure(REACH, metric="mean_is_success", seeds=(0,)),
    "reach-no-relabelling": Figure([*REACH, *flags("Hindsight.share = 0.0")], metric="mean_is_success", seeds=(0,)),
    "minigrid": Figure(["train", "minigrid"], 0.8, cpu_limit=1800, per_task=True),
    "catch": Figure(["train", "pixels", "--env", "{data}/cases/awkward.py:Catch"], 0.95, cpu_limit=1800),
    "breakout-ppo": Figure(["train", "ppo", *BREAKOUT, *STOP_PPO_EARLY], seeds=(0,)),
    "breakout-data": Figure(["collect", "{needed}", "--episodes", "500"], seeds=(0,), needs="breakout-ppo"),
    "breakout": Figure(
        ["train", "pixels", *BREAKOUT, "--data", "{needed}", *flags("Experiment.env_steps = 300000")],
        times_data=2,
        cpu_limit=1800,
        needs="breakout-data",
    ),
}

# A batch of as many steps as the small model's, so that one core will do.
UNTIL_3000 = flags("Experiment.stop = {'dev/mean_return': 3000}")
FLOAT32 = flags("Experiment.mixed_precision = 'no'")

FIGURES = {
    "quickstart": Figure(["train", "quickstart"], 475),
    "quickstart-no-memory": Figure(["train", "quickstart", *NO_MEMORY]),
    "quickstart-no-pretraining": Figure(["train", *QUICKSTART_ONLINE]),
    **fine_tuning("hopper", HOPPER, {"mean_return": 3200}, peers_on(HOPPER)),
    **fine_tuning("halfcheetah", HALFCHEETAH, {"mean_return": 4000}, peers_on(HALFCHEETAH)),
    **fine_tuning(
        "door", DOOR, {"mean_return": 1900, "mean_success": 0.95}, peers_on(replace(DOOR, steps=100_000)), cpu_minutes=7
    ),
    "hopper-no-velocity-data": Figure(["first-entries", HOPPER_DATA, "--entries", str(HOPPER_POSITIONS)], seeds=(0,)),
    **fine_tuning(
        "hopper-no-velocity",
        HOPPER_NO_VELOCITY,
        {"mean_return": 3000},
        peers_on(HOPPER, "--entries", str(HOPPER_POSITIONS)),
    ),
    "hopper-no-velocity-no-memory": Figure(
        HOPPER_NO_VELOCITY.offline_to_online(
            *flags("Experiment.traj_encoder_type = @FFTrajEncoder", "FFTrajEncoder.d_model = 32")
        ),
        needs=HOPPER_NO_VELOCITY.needs,
    ),
    # About the 20,000 steps that the quickstart records.
    "cartpole-no-velocity-data": Figure(
        ["collect", QUICKSTART_TASK, "--policy", "demonstrator", "--episodes", "120"], seeds=(0,)
    ),
    **fine_tuning("cartpole-no-velocity", CARTPOLE_NO_VELOCITY, {"mean_return": 475}, peers={}),
    **fine_tuning("cartpole", CARTPOLE, {"mean_return": 500}, peers_on(CARTPOLE, algorithms=("cql", "sac")), 475),
    **fine_tuning("pendulum", PENDULUM, {"mean_return": -160}, peers_on(PENDULUM, "--heldout", "100"), -200),
    "halfcheetah-wide": Figure(
        HALFCHEETAH.online(
            "online", "--data", HALFCHEETAH.data, *PRETRAINED, *flags("SelectionObjective.radius = 2.0")
        ),
        needs="halfcheetah",
        mean_targets={"mean_return": 4500},
    ),
    # The shipped precision is bf16 where the processor has it.
    "hopper-float32": Figure(HOPPER.offline_to_online(*FLOAT32), seeds=(0,)),
    "door-float32": Figure(DOOR.offline_to_online(*FLOAT32), seeds=(0,)),
    "hopper-medium-model": Figure(
        HOPPER.train("offline_to_online", "models/medium.gin", "--data", HOPPER_DATA, *UNTIL_3000), 3000, seeds=(0,)
    ),
    **MANIPULATION,
    **OTHER_CHECKS,
    # The three steps of scripts/hopper.
    "hopper-medium": Figure(["train", "hopper_medium"], seeds=(0,)),
    "hopper-data": Figure(["collect", "{needed}", "--episodes", "280"], seeds=(0,), needs="hopper-medium"),
    "hopper-recorded": Figure(
        HOPPER_RECORDED.offline_to_online(), seeds=(0,), needs=HOPPER_RECORDED.needs, mean_targets={"mean_return": 3000}
    ),
    **GOALS_TASKS_AND_PIXELS,
    "tmaze": Figure(["train", "tmaze"], 0.95),
    "tmaze-no-memory": Figure(["train", "tmaze", *NO_MEMORY]),
    "tmaze-100": Figure(["train", "tmaze_long"], 0.95, cpu_limit=3600),
    "tmaze-demonstrations-1000": tmaze_from_demonstrations(1000, batch_size=4),
    "bandit": Figure(["train", "bandit"], 12.5),  # 1.25 times the 10 that any policy without feedback expects
    "bandit-no-memory": Figure(["train", "bandit", *NO_MEMORY, *flags("FFTstepEncoder.hide_rl2s = True")]),
    **popgym("repeat-previous", "RepeatPreviousEasy"),
    "count-recall": Figure(["train", "count_recall"], 0, cpu_limit=1800),
    "ppo-cartpole": Figure(["train", "ppo", "--env", "CartPole-v1"], 475),
    "ppo-pendulum": Figure(["train", "ppo", "--env", "Pendulum-v1"], -200),
    "kaz-ppo": Figure(["train", "kaz_ppo", *flags("Experiment.env_mode = 'sync'")], seeds=(0,)),
    "kaz-ppo-fast": Figure(["train", "kaz_ppo_fast"], 35, cpu_limit=3600),
    "kaz-offline-to-online": Figure(["train", "kaz_offline_to_online"], 35, cpu_limit=1200),
    "pokemon-cpu": Figure(["train", "pokemon_cpu"], 0.55, cpu_limit=7200, metric="mean_won", first_target=0.46),
    "pokemon-metamon-cpu": Figure(
        ["train", "pokemon_metamon_cpu"],
        cpu_limit=7200,
        metric="mean_won",
        seeds=(0,),
        mean_targets={"max_base_power_win_rate": 0.6, "heuristic_win_rate": 0.25},
    ),
    "webshop": Figure(["train", "webshop_tiny"], lift=0.5, cpu_limit=600, metric="mean_success"),
    "webshop-clone": Figure(["train", "webshop_tiny", *flags("gigpo/Experiment.epochs = 0")], metric="mean_success"),
    "webshop-no-noise": webshop("LanguageAgent.noise_type = None"),
    "webshop-full-noise": webshop("ChannelNoise.fixed_scale = 1.0", "ChannelNoise.warmup_steps = 0"),
    "webshop-smollm": Figure(["train", "webshop_smollm"], lift=0.3, cpu_limit=7200, metric="mean_success", seeds=(0,)),
    "webshop-smollm-clone": Figure(
        ["train", "webshop_smollm_clone", *flags("WebShopTask.catalogue = '{data}/data/webshop'")],
        0.2,
        cpu_limit=7200,
        metric="mean_success",
        seeds=(0,),
    ),
    "webshop-smollm-noise": Figure(
        ["train", "webshop_smollm_noise", *flags("WebShopTask.catalogue = '{data}/data/webshop'")],
        lift=0.1,
        cpu_limit=4 * 3600,
        metric="mean_success",
        seeds=(0,),
    ),
    "driving-base": Figure(["train", "driving_base"], metric="mean_success", seeds=(0,)),
    "driving-naive": driving("naive"),
    "driving-fixed-budget": driving("fixed_budget"),
    "driving-fasb": driving("fasb"),
    "driving-offline-to-online": Figure(
        ["train", "driving_offline_to_online", *flags("pretrain/Experiment.score_heldout = True")],
        0,
        lift=0,
        metric="mean_ses",
        seeds=(0,),
    ),
}
