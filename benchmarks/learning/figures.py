"""Every learning figure in the docs, as the command that gives it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Figure:
    """`words` follow `ginrl`, or 'd3rlpy' for the peer. In them {data} is the folder of other people's files, and
    {needed} the folder of the figure that this one `needs`: of the same seed, if that has it."""

    words: list[str]
    target: float | None = None  # on heldout, in the last phase
    lift: float | None = None  # over the first phase with a heldout score
    cpu_limit: int | None = None  # seconds
    metric: str = "mean_return"
    seeds: tuple[int, ...] = (0, 1, 2)
    needs: str | None = None
    peers: tuple[str, ...] = ()  # figures whose mean it should reach

    def command(self, seed: int) -> list[str]:
        return [*self.words, "--seed", str(seed)]


def flags(*bindings: str) -> list[str]:
    return [word for binding in bindings for word in ("-b", binding)]


NO_MEMORY = flags("Experiment.traj_encoder_type = @FFTrajEncoder", "FFTrajEncoder.d_model = 64")
GRU = flags("Experiment.traj_encoder_type = @GRUTrajEncoder", "GRUTrajEncoder.d_hidden = 64")
GRU += flags("GRUTrajEncoder.d_output = 64", "GRUTrajEncoder.n_layers = 1")
RANDOM = flags("Experiment.script = 'random'", "Experiment.epochs = 0", "Experiment.train_batches_per_epoch = 0")
D3RLPY = "{data}/data/offline/d3rlpy_v1/"


def beside_peers(
    name: str, env: str, data: str, peers: list[str], target: float | None = None, needs: str | None = None
) -> dict[str, Figure]:
    """Offline then online, with its controls."""
    task = ["--env", env, "--data", data]
    theirs = {f"{name}-d3rlpy-{peer}": Figure(["d3rlpy", peer, *task], needs=needs) for peer in peers}
    return {
        name: Figure(["train", "offline_to_online", *task], target, needs=needs, peers=tuple(theirs)),
        f"{name}-cloning": Figure(["train", "offline", *task, *flags("Agent.fake_filter = True")], needs=needs),
        f"{name}-scratch": Figure(["train", "online", "--env", env]),
        f"{name}-random": Figure(["train", "online", "--env", env, *RANDOM], seeds=(0,)),
        **theirs,
    }


def tmaze(length: int, n_step: int, epochs: int, seeds: tuple[int, ...] = Figure.seeds) -> Figure:
    bindings = flags(
        f"TMaze.length = {length}",
        f"Experiment.max_seq_len = {length + 1}",
        f"Experiment.train_timesteps_per_epoch = {length + 1}",
        f"EpsilonGreedy.eps_start = {0.5 / length:.2g}",
        f"EpsilonGreedy.eps_end = {0.5 / length:.2g}",
        f"Agent.n_step = {n_step}",
        f"Experiment.epochs = {epochs}",
    )
    return Figure(["train", "tmaze_long", *bindings], 0.95, cpu_limit=3600, seeds=seeds)


def popgym(name: str, env: str) -> dict[str, Figure]:
    words = ["train", "memory", "--env", f"popgym-{env}-v0"]
    encoders = {"": [], "-gru": GRU, "-no-memory": NO_MEMORY}
    return {f"popgym-{name}{suffix}": Figure([*words, *encoder]) for suffix, encoder in encoders.items()}


def webshop(*bindings: str) -> Figure:
    """From the shipped config's cloned weights."""
    cloned = ["--init", "{needed}", *flags("Run.init_checkpoint = 'clone'", "clone/Experiment.epochs = 0")]
    words = ["train", "webshop_tiny", *cloned, *flags(*bindings)]
    return Figure(words, lift=0.5, cpu_limit=600, metric="mean_success", needs="webshop")


def driving(arm: str) -> Figure:
    return Figure(["train", f"driving_{arm}", "--init", "{needed}"], metric="mean_ses", needs="driving-base")


QUICKSTART_ONLINE = ["models/small.gin", "learners/short_budget.gin", "learners/finetune.gin"]
QUICKSTART_ONLINE += ["tasks/cartpole_no_velocity.gin", *flags("Run.phases = ['finetune']", "Experiment.epochs = 20")]

# Stopped at about a third of an expert's return, as D4RL's "medium" policies are.
HOPPER_MEDIUM = flags(
    "Experiment.stop = {'dev/mean_return': 1200}",
    "Experiment.select = 'last'",
    "Experiment.epochs = 200",
    "Experiment.val_interval = 5",
    "Experiment.learning_rate = 1e-3",
    "Experiment.env_mode = 'sync'",
    "PPO.gamma = 0.99",
    "PPO.gae_lambda = 0.95",
    "PPO.log_std_init = -1.0",
)

FIGURES = {
    "quickstart": Figure(["train", "quickstart"], 475),
    "quickstart-no-memory": Figure(["train", "quickstart", *NO_MEMORY]),
    "quickstart-no-pretraining": Figure(["train", *QUICKSTART_ONLINE]),
    **beside_peers("cartpole", "CartPole-v1", D3RLPY + "cartpole_v1.1.0.h5", ["cql"], 475),
    **beside_peers("pendulum", "Pendulum-v1", D3RLPY + "pendulum_v1.1.0.h5", ["iql", "td3bc"], -200),
    "hopper-medium": Figure(["train", "ppo", "--env", "Hopper-v5", *HOPPER_MEDIUM], seeds=(0,)),
    "hopper-data": Figure(["collect", "{needed}", "--episodes", "300"], seeds=(0,), needs="hopper-medium"),
    **beside_peers("hopper", "Hopper-v5", "{needed}", ["iql", "td3bc"], needs="hopper-data"),
    "tmaze": Figure(["train", "tmaze"], 0.95),
    "tmaze-no-memory": Figure(["train", "tmaze", *NO_MEMORY]),
    "tmaze-100": Figure(["train", "tmaze_long"], 0.95, cpu_limit=3600),
    "tmaze-150": tmaze(150, n_step=24, epochs=1200),
    "tmaze-200": tmaze(200, n_step=32, epochs=450, seeds=(0,)),
    "bandit": Figure(["train", "bandit"], 12.5),  # 1.25 times the 10 that any policy without feedback expects
    "bandit-no-memory": Figure(["train", "bandit", *NO_MEMORY, *flags("FFTstepEncoder.hide_rl2s = True")]),
    **popgym("repeat-first", "RepeatFirstEasy"),
    **popgym("repeat-previous", "RepeatPreviousEasy"),
    **popgym("count-recall", "CountRecallEasy"),
    "ppo-cartpole": Figure(["train", "ppo", "--env", "CartPole-v1"], 475),
    "ppo-pendulum": Figure(["train", "ppo", "--env", "Pendulum-v1"], -200),
    "kaz-ppo": Figure(["train", "kaz_ppo", *flags("Experiment.env_mode = 'sync'")], seeds=(0,)),
    "kaz-ppo-fast": Figure(["train", "kaz_ppo_fast"], seeds=(0,)),
    "kaz-offline-to-online": Figure(["train", "kaz_offline_to_online"], 20, seeds=(0,)),
    "pokemon-cpu": Figure(["train", "pokemon_cpu"], metric="mean_won", seeds=(0,)),
    "webshop": Figure(["train", "webshop_tiny"], lift=0.5, cpu_limit=600, metric="mean_success"),
    "webshop-no-noise": webshop("LanguageAgent.noise_type = None"),
    "webshop-alpha-1": webshop("ChannelNoise.alpha = 1.0"),
    "driving-base": Figure(["train", "driving_base"], metric="mean_ses", seeds=(0,)),
    "driving-naive": driving("naive"),
    "driving-fixed-budget": driving("fixed_budget"),
    "driving-fasb": driving("fasb"),
    "driving-offline-to-online": Figure(["train", "driving_offline_to_online"], 0.6, metric="mean_route", seeds=(0,)),
}
