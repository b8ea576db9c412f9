"""Datasets that the minari library itself writes."""

import json
import sys
from types import SimpleNamespace

import gymnasium
import h5py
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, Text, Tuple

from ginrl.data import OfflineDataset, Spaces, UserError
from ginrl.data.datasets.inspection import describe

from . import builders as b

minari = pytest.importorskip("minari")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

IMAGES = Spaces(Box(0, 255, (32, 40, 3), np.uint8), Discrete(3))


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))

    def write(trajectories, spaces=b.CHOICE, nest=lambda flat: flat["observation"], **options):
        buffers = [
            minari.data_collector.EpisodeBuffer(
                observations=nest(t.observations),
                actions=t.actions,
                rewards=t.rewards,
                terminations=[False] * (len(t) - 1) + [t.terminated],
                truncations=[False] * (len(t) - 1) + [t.truncated],
                infos={},
            )
            for t in trajectories
        ]
        described = {"observation_space": spaces.observation_space, "action_space": spaces.action_space}
        minari.create_dataset_from_buffers("lab/toy-v0", buffers, **described, **options)
        return tmp_path / "lab/toy-v0"

    return write


@pytest.mark.parametrize("data_format", ["hdf5", "arrow"])
def test_nested_observations_in_episode_order(write, data_format):
    if data_format == "arrow":
        pytest.importorskip("pyarrow")
    spaces = Spaces(Dict(arm=Tuple([b.VECTOR, Discrete(4)]), goal=b.VECTOR), b.TORQUE.action_space)
    trajectories = b.episodes(range(1, 13), spaces)
    path = write(
        trajectories, spaces, lambda o: {"arm": (o["arm.0"], o["arm.1"]), "goal": o["goal"]}, data_format=data_format
    )
    b.assert_same(b.held(b.opened(path, spaces)), b.by_reward(trajectories))
    assert [len(t) for t in OfflineDataset(str(path)).trajectories()] == list(range(1, 13))
    assert OfflineDataset(str(path)).spaces().observation_space == spaces.observation_space


def test_an_id_and_every_path_to_a_dataset_agree(write):
    path = write(b.episodes())
    datasets = [OfflineDataset(str(p)) for p in ("lab/toy-v0", path, path / "data", path / "data/main_data.hdf5")]
    assert [describe(dataset)["steps"] for dataset in datasets] == [13] * 4
    assert len({digest for dataset in datasets for digest in dataset.fingerprints().values()}) == 1
    with pytest.raises(UserError, match="downloads nothing"):
        describe(OfflineDataset("lab/other-v0"))


def test_what_env_spec_names_is_never_imported(write, tmp_path, monkeypatch):
    file = write(b.episodes()) / "data/metadata.json"
    (tmp_path / "planted.py").write_text("")
    monkeypatch.syspath_prepend(tmp_path)
    spec = {"id": "Toy-v0", "entry_point": "planted:Toy", "max_episode_steps": 2, "additional_wrappers": []}
    metadata = json.loads(file.read_text()) | {"env_spec": json.dumps(spec)}
    file.write_text(json.dumps(metadata))
    assert describe(OfflineDataset("lab/toy-v0"))["transitions"] == 13  # whole, although past the stated limit
    del metadata["action_space"]
    file.write_text(json.dumps(metadata))
    with pytest.raises(UserError, match="does not state its spaces"):
        describe(OfflineDataset("lab/toy-v0"))
    assert "planted" not in sys.modules


def test_jpeg_frames_are_decoded_and_nothing_else_is(write):
    t = b.episode(2, IMAGES)
    t.observations["observation"][:] = np.uint8([10, 100, 200])[:, None, None, None]
    path = write([t], IMAGES)
    np.testing.assert_allclose(
        b.held(b.opened(path, IMAGES))[0].observations["observation"], t.observations["observation"], atol=2
    )
    with h5py.File(path / "data/main_data.hdf5", "a") as file:
        del file["episode_0/observations"]
        file["episode_0/observations"] = [np.frombuffer(b"P6 40 32 255\n" + bytes(32 * 40 * 3), np.uint8)] * 3
    with pytest.raises(UserError, match="damaged"):
        b.opened(path, IMAGES)


@pytest.mark.parametrize("nested", [False, True])
def test_jpeg_frames_in_arrow_are_decoded_and_nothing_else_is(write, nested):
    import pyarrow.feather

    frames = IMAGES.observation_space
    spaces = Spaces(Dict(camera=Tuple([frames])) if nested else frames, Discrete(3))
    [key] = spaces.leaves
    t = b.episode(2, spaces)
    t.observations[key][:] = np.uint8([10, 100, 200])[:, None, None, None]
    path = write([t], spaces, lambda o: {"camera": (o[key],)} if nested else o[key], data_format="arrow")
    np.testing.assert_allclose(b.held(b.opened(path, spaces))[0].observations[key], t.observations[key], atol=2)

    [file] = (path / "data/0").glob("*.arrow")
    table = pyarrow.feather.read_table(file, memory_map=False)
    other = b"P6 40 32 255\n" + bytes(32 * 40 * 3)
    column = pyarrow.array([{"camera": {"0": other}} if nested else other] * 3)
    pyarrow.feather.write_feather(table.drop_columns("observations").append_column("observations", column), file)
    with pytest.raises(UserError, match="damaged"):
        b.opened(path, spaces)


@pytest.mark.parametrize("data_format", ["hdf5", "arrow"])
def test_a_text_key_beside_numbers_is_left_out_with_a_note(write, data_format):
    spaces = Spaces(Dict(image=b.VECTOR), Discrete(3))
    stated = SimpleNamespace(observation_space=Dict(image=b.VECTOR, mission=Text(9)), action_space=Discrete(3))
    t = b.episode(3, spaces)
    path = write([t], stated, lambda o: o | {"mission": ["go"] * 4}, data_format=data_format)
    b.assert_same(b.held(b.opened(path, spaces)), [t])
    assert "ObservationKeys.drop = ['mission']" in describe(OfflineDataset(str(path)))["notes"]


def test_external_links_are_refused_before_the_library_follows_them(write, tmp_path):
    path = write(b.episodes())
    with h5py.File(path / "data/main_data.hdf5", "a") as file:
        file["episode_0/infos/x"] = h5py.ExternalLink(b.write_hdf5(tmp_path / "other.h5", {"x": [1]}), "x")
    with pytest.raises(UserError, match="link to another file"):
        b.opened(path)


@pytest.mark.parametrize(
    "change", [{"total_episodes": 10**12}, {"total_episodes": "3"}, {"data_format": "x"}, {"action_space": "{}"}]
)
def test_wrong_metadata_is_named(write, change):
    file = write(b.episodes()) / "data/metadata.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | change))
    with pytest.raises(UserError, match="toy-v0"):
        describe(OfflineDataset("lab/toy-v0"))


def test_an_episode_that_lacks_an_observation_is_set_aside_by_name(write, caplog):
    first, second, third = b.episodes()
    second.observations["observation"] = second.observations["observation"][1:]
    b.assert_same(b.held(b.opened(write([first, second, third]))), b.by_reward([first, third]))
    assert "episode 1 lacks one of its 7 observations" in caplog.text


def test_an_environment_with_other_arguments_than_the_data_states_is_refused(write):
    on_the_moon, on_mars = (gymnasium.make("Pendulum-v1", g=g) for g in (1.6, 3.7))
    path = write(b.episodes(spaces=b.TORQUE), b.TORQUE, env=on_the_moon, eval_env=on_mars)

    def steps(quirks=None, **kwargs):
        dataset = OfflineDataset(str(path), quirks=quirks)
        dataset.open(b.storage(path, b.TORQUE, make_env=lambda task: gymnasium.make("Pendulum-v1", **kwargs)))
        return dataset.steps()

    with pytest.raises(UserError, match=r"(?s)differs.*to be scored in.*GymTask.kwargs = \{'g': 3.7\}"):
        steps()
    assert steps(g=3.7) == steps({"other_environment": False}) == 13
