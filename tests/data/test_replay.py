import numpy as np
import pytest

from ginrl.data import MixtureOfDatasets, OfflineDataset, ReplayBuffer, Sampling, UserError, save_trajectory

from . import builders as b
from .builders import assert_same, batch


def buffer(folder, state=None, share=None, cap=1, **storage):
    dataset = ReplayBuffer(share, cap)
    dataset.open(b.storage(folder, **storage), state)
    return dataset


def lengths(dataset):
    return sorted(map(len, b.held(dataset)))


def drawn(dataset, count=32):
    return [len(w.trajectory) for w in dataset.sample(np.random.default_rng(0), count, Sampling(2))]


def files(folder):
    return {path: path.read_bytes() for path in (folder / "buffer").glob("*/**/*") if path.is_file()}


@pytest.mark.parametrize("may_delete", [True, False])
def test_files_outlive_memory_until_a_checkpoint_no_longer_needs_them(tmp_path, may_delete):
    dataset = buffer(tmp_path, max_size=2, may_delete=may_delete)
    dataset.add([b.episode(9, seed=9)], protected=True)
    dataset.add(b.episodes([1, 2, 3]))
    assert (lengths(dataset), dataset.steps(), len(files(tmp_path))) == ([2, 3, 9], 14, 4)
    state = dataset.state()
    dataset.add([b.episode(4, seed=4)])
    dataset.commit()
    assert len(files(tmp_path)) == (4 if may_delete else 5)
    assert lengths(buffer(tmp_path, state, max_size=2)) == [2, 3, 9]


@pytest.mark.parametrize("committed", [False, True])
@pytest.mark.parametrize("cap", [0, 1])
def test_a_resumed_buffer_draws_the_same_windows(tmp_path, committed, cap):
    options = {"share": 0.3, "cap": cap, "max_size": 11, "spaces": b.TORQUE, "compress": committed}
    dataset = buffer(tmp_path, **options)
    dataset.add(b.episodes(range(1, 15), b.TORQUE))
    dataset.add(b.episodes([3, 4], b.TORQUE, seed=50), protected=True)
    state, before, metrics = dataset.state(), batch(dataset, b.TORQUE), dataset.metrics()
    if committed:
        dataset.commit()
    later = b.episodes([5, 6], b.TORQUE, seed=70)
    dataset.add(later)
    dataset.add(later, protected=True)
    resumed = buffer(tmp_path, state, **options)
    assert_same(batch(resumed, b.TORQUE), before)
    assert resumed.metrics() == metrics
    resumed.add(later)
    resumed.add(later, protected=True)
    assert_same(batch(resumed, b.TORQUE), batch(dataset, b.TORQUE))


def test_with_no_state_everything_is_kept_and_nothing_overwritten(tmp_path):
    buffer(tmp_path).add(b.episodes([1, 2]))
    buffer(tmp_path).add([b.episode(3, seed=3)])
    assert lengths(buffer(tmp_path)) == [1, 2, 3]


def test_a_rank_that_does_not_write_touches_nothing(tmp_path):
    buffer(tmp_path, writes=False).add(b.episodes())
    assert not any(tmp_path.iterdir())
    writer = buffer(tmp_path)
    writer.add(b.episodes([1, 2]))
    state = writer.state()
    writer.add([b.episode(3, seed=3)])
    before = files(tmp_path)
    reader = buffer(tmp_path, state, writes=False, max_size=2)
    reader.add([b.episode(4, seed=4)])
    assert reader.state() == writer.state()
    reader.commit()
    assert (lengths(reader), files(tmp_path)) == ([2, 4], before)


def test_any_name_is_read_and_strays_are_ignored(tmp_path, caplog):
    fifo = tmp_path / "buffer/fifo"
    (fifo / "other run").mkdir(parents=True)
    for steps, name in enumerate(["no extension", "É 1.NPZ", "other run/buffer-0000000007.npz"], 1):
        b.write_npz(fifo / name, b.amago_arrays(b.episode(steps, seed=steps)))
    for name in [".DS_Store", "._a.npz", "notes.txt", "Thumbs.db", ".buffer-0000000000.npz.tmp"]:
        (fifo / name).write_bytes(b"\0\1")
    assert lengths(buffer(tmp_path, {"buffer_serial": 0})) == [1, 2, 3]
    assert (len(files(tmp_path)), caplog.text) == (7, "")


@pytest.mark.parametrize("folder", ["protected", "fifo"])
def test_a_run_deletes_only_what_it_wrote(tmp_path, folder):
    buffer(tmp_path / "other").add(b.episodes([7, 7, 7, 7, 7, 7], seed=20))
    dataset = buffer(tmp_path, max_size=1)
    dataset.add(b.episodes([1, 2]))
    state = dataset.state()
    dataset.commit()
    dataset.add([b.episode(3, seed=3)])
    for serial in (0, 3, 4):  # a name that the run has deleted, and two that it will come to
        name = f"buffer-{serial:010d}.npz"
        (tmp_path / "other/buffer/fifo" / name).rename(tmp_path / "buffer" / folder / name)
    added = {path: content for path, content in files(tmp_path).items() if path.stem[-1] in "034"}

    resumed = buffer(tmp_path, state, max_size=1)
    assert lengths(resumed) == [2] + [7] * 3 * (folder == "protected")
    resumed.add(b.episodes([4, 5, 6], seed=10))
    state = resumed.state()
    resumed.commit()
    assert added.items() <= files(tmp_path).items() and len(files(tmp_path)) == 4
    assert lengths(buffer(tmp_path, state, max_size=1))[0] == 6


def test_a_buffer_without_its_list_of_files_resumes_alike(tmp_path):
    dataset = buffer(tmp_path)
    dataset.add(b.episodes([1, 2]))
    state = dataset.state()
    dataset.add([b.episode(3, seed=3)])
    (tmp_path / "buffer/.written").unlink()
    assert lengths(buffer(tmp_path, state)) == [1, 2] and len(files(tmp_path)) == 2


def test_amago_files_age_by_the_time_in_their_names(tmp_path):
    for steps, name in [(1, "Env_ff_999.5.npz"), (2, "Env_00_1000.25.npz")]:
        save_trajectory(tmp_path / "buffer/fifo" / name, b.episode(steps, seed=steps))
    assert lengths(buffer(tmp_path, max_size=1)) == [2]


def test_the_protected_share_applies_while_both_folders_hold_data(tmp_path):
    dataset = buffer(tmp_path, share=0.25)
    dataset.add([b.episode(9)], protected=True)
    assert drawn(dataset).count(9) == 32
    dataset.add(b.episodes([1] * 9))
    assert drawn(dataset).count(9) == 8
    assert drawn(buffer(tmp_path), 2000).count(9) == pytest.approx(200, abs=40)


def test_what_a_resume_would_refuse_is_not_written(tmp_path):
    t = b.episode(3)
    t.rewards[1] = np.inf
    with pytest.raises(UserError, match="'rewards' holds inf"):
        buffer(tmp_path).add([t])
    assert not files(tmp_path)


def test_scratch_files_go_when_their_trajectories_do(tmp_path, monkeypatch):
    monkeypatch.setattr("ginrl.data.storage.disk_overflow.SEGMENT_BYTES", 1)
    dataset = buffer(tmp_path, cap=0, max_size=2)
    for trajectory in b.episodes([3] * 6):  # those that are added together share a block, and leave together
        dataset.add([trajectory])
    assert len(list((tmp_path / "scratch").iterdir())) == 2


@pytest.fixture
def mixture(tmp_path):
    """Offline episodes have 5 steps."""
    path = str(b.write_hdf5(tmp_path / "a.h5", b.flat(b.episodes([5, 5]))))

    def build(*weights, state=None, **options):
        dataset = MixtureOfDatasets([OfflineDataset(path), ReplayBuffer()], *weights, **options)
        dataset.open(b.storage(tmp_path), state)
        return dataset

    return build


def test_a_mixture_skips_an_empty_dataset_and_then_halves_the_batch(mixture):
    dataset = mixture()
    assert drawn(dataset).count(5) == 32
    dataset.add([b.episode(2)])
    assert (drawn(dataset).count(5), dataset.steps()) == (16, 12)


@pytest.mark.parametrize(("initial", "offline"), [([1, 0], [40, 30, 20, 10, 10]), (None, [23, 19, 14, 10, 10])])
def test_weights_ramp(mixture, initial, offline):
    dataset = mixture([1, 3], initial, 3)
    dataset.add([b.episode(2)])
    for epoch, expected in enumerate(offline):
        dataset.begin_epoch(epoch)
        assert drawn(dataset, 40).count(5) == pytest.approx(expected, abs=0 if initial else 1)


def test_nothing_to_draw(mixture):
    dataset = mixture([0, 1])
    assert dataset.steps() == 0
    with pytest.raises(UserError, match=r"nothing to draw.*\[10, 0\] steps"):
        drawn(dataset)


def test_the_buffer_carries_over_to_a_differently_shaped_mixture(mixture, tmp_path):
    first = mixture()
    first.add([b.episode(2)])
    state = first.state()
    first.add([b.episode(3, seed=1)])
    second = MixtureOfDatasets([MixtureOfDatasets([ReplayBuffer()])])
    second.open(b.storage(tmp_path), state)
    assert (lengths(second), second.state()) == ([2], state)


def test_metric_names_do_not_collide(mixture):
    metrics = MixtureOfDatasets([mixture().datasets[0] for _ in range(3)]).metrics()
    assert [metrics[name] for name in ("offline_steps", "offline_steps_1", "offline_steps_2")] == [10] * 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sampling_weights": [1]}, "each of the 2 datasets"),
        ({"sampling_weights": [0, 0]}, "not all zero"),
        ({"initial_sampling_weights": [1, 0]}, "smooth_sudden_starts"),
        ({"datasets": [OfflineDataset]}, "built datasets"),
        ({"datasets": [ReplayBuffer(), MixtureOfDatasets()]}, "several ReplayBuffers"),
    ],
)
def test_wrong_mixtures(options, message):
    with pytest.raises(UserError, match=message):
        MixtureOfDatasets(**options)
