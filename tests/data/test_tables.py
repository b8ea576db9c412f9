"""CSV, TSV and Parquet files: each gives the clean file's episodes, or an error that names the cause."""

import random
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
from gymnasium.spaces import Box, Dict, MultiDiscrete
from hypothesis import given
from hypothesis import strategies as st

from ginrl.data import OfflineDataset, Spaces, UserError, save_trajectory
from ginrl.data.datasets.inspection import describe
from ginrl.data.readers import delimited

from . import builders as b
from .builders import CHOICE, TORQUE, assert_same, by_reward, held, opened

WIDE = Spaces(Box(-1, 1, (12,)), MultiDiscrete([2, 3]))  # 'obs_10' must follow 'obs_9'


@b.seeded(40)
@given(
    st.sampled_from([CHOICE, TORQUE, WIDE]),
    b.episode_lengths,
    b.seeds,
    st.sampled_from([b.write_csv, partial(b.write_csv, delimiter="\t"), b.write_parquet]),
)
def test_rows_and_columns_may_come_in_any_order(spaces, lengths, seed, write):
    trajectories, rng = b.episodes(lengths, spaces, seed), random.Random(seed)
    rows = b.log_rows(trajectories)
    names = rng.sample(list(rows[0]), len(rows[0]))
    if seed % 2:
        rng.shuffle(rows)
    with tempfile.TemporaryDirectory() as folder:
        path = write(Path(folder, "log"), [{name: row[name] for name in names} for row in rows])
        assert_same(held(opened(path, spaces)), by_reward(trajectories))


@pytest.fixture
def clean(tmp_path):
    return b.write_csv(tmp_path / "log.csv", b.log_rows(b.episodes())).read_text()


def with_line(text, number, change):
    lines = text.split("\n")
    lines[number - 1] = change(lines[number - 1])
    return "\n".join(lines)


AS_SAVED = {
    "semicolons and decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "a title and a byte order mark": lambda text: "\ufeffRun 7, as exported on Monday,,\n\n" + text,
    "capitals and spaces": lambda text: text.upper().replace("_", " ").replace(",", " , "),
    "blank rows": lambda text: with_line(text, 4, lambda line: f"\n{',' * 10}\n{line}") + "\n\n",
    "carriage returns": lambda text: text.replace("\n", "\r"),
    "flags as words": lambda text: text.replace("True", "Yes").replace("False", "no"),
    "an unnamed index and a note": lambda text: "".join(f',{line},"a, b"\n' for line in text.splitlines()),
}


@pytest.mark.parametrize("form", AS_SAVED)
def test_a_table_as_people_save_it(tmp_path, clean, form):
    (tmp_path / "saved.txt").write_bytes(AS_SAVED[form](clean).encode())
    assert_same(held(opened(tmp_path / "saved.txt")), by_reward(b.episodes()))


def with_cell(name, value, line=6):
    def change(text):
        at = text.split("\n")[0].split(",").index(name)
        return with_line(text, line, lambda old: ",".join([*old.split(",")[:at], value, *old.split(",")[at + 1 :]]))

    return change


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (with_cell("reward", ""), "line 6: 'reward' is empty"),
        (with_cell("episode", " "), "line 6: 'episode' is empty"),
        (with_cell("obs_1", '"1,234"'), "line 6: 'obs_1' holds '1,234', which is not a number"),
        (with_cell("obs_1", '"0,5"'), "line 2: 'obs_0' has a decimal point, but other numbers have a decimal comma"),
        (with_cell("obs_1", "0,5"), "line 6: .* has 12 cell.*header in line 1 has 11"),
        (lambda text: "Title\n" + with_cell("action", "left")(text).replace("\n", "\n\n", 1), "line 8: 'action'"),
        (with_cell("obs_1", "obs_0", 1), "several columns named 'obs_0'"),
        (with_cell("obs_1", "obs_l", 1), r"\['obs_0', 'obs_2'\] are not numbered one by one"),
        (with_cell("action", "move", 1), r"'move'.*columns = \{'actions': 'NAME'\}"),
        (with_cell("step", "2"), "rows 4 and 6 of the data are the same step"),
        (with_cell("done", "1"), "row 4 of the data is flagged as an end, but its episode goes on"),
        (lambda text: with_cell("episode", "2")(text).replace("step", "index"), "goes on at row 10 .* Sort the rows"),
        (lambda text: text.replace("episode", "game").replace("done", "over"), r"no role.*\['game', 'over'\]"),
        (lambda text: text.replace("episode", "index").replace("done", "seed"), "where an episode ends.*'seed'"),
        (lambda text: text.replace("reward", "r"), r"columns = \{'rewards': 'r'\}"),
        (lambda text: text.replace("obs_2", "obs_angvel"), r"no role.*\['obs_angvel', 'next_obs_angvel'\]"),
        (lambda text: text + "Total: 13 steps\n", "line 15: 'Total: 13 steps' has 1 cell"),
        (lambda text: text + "  \n", "line 15: '  ' has 1 cell.*line of spaces"),
        (lambda text: text.encode("utf-16"), "not text in UTF-8"),
    ],
)
def test_a_refusal_names_its_cause(tmp_path, clean, change, message):
    content = change(clean)
    (tmp_path / "log.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    with pytest.raises(UserError, match=rf"log\.csv.*{message}"):
        opened(tmp_path / "log.csv")


@pytest.mark.parametrize("show", [str, lambda vector: np.array2string(np.array(vector), 30, 17)])
def test_vectors_in_one_cell(tmp_path, show):
    rows = [row | {key: show(row[key]) for key in ("obs", "new_obs")} for row in b.rllib_steps(b.episodes())]
    assert_same(held(opened(b.write_csv(tmp_path / "log.csv", rows))), by_reward(b.episodes()))


def test_episodes_span_batches_and_types_are_decided_by_the_whole_column(tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "LONGEST_LINE", 512)
    trajectories = b.episodes([9, 20, 11], TORQUE)
    for t in trajectories[:2]:
        t.actions = np.rint(t.actions)
    rows = [row | {"episode": f"game {row['episode']}"} for row in b.log_rows(trajectories)]
    assert_same(held(opened(b.write_csv(tmp_path / "a.csv", rows), TORQUE)), by_reward(trajectories))
    with pytest.raises(UserError, match="longer than 512 bytes"):
        opened(b.write_csv(tmp_path / "a.csv", [*rows, rows[-1] | {"episode": "x" * 2000}]), TORQUE)


def test_missing_rows_split_an_episode_and_unused_columns_are_listed(tmp_path):
    rows = [{"episode": 0, "t": t, "obs": t, "action": 0, "reward": 1, "fps": 30} for t in (0, 1, 2, 7, 8, 9)]
    facts = describe(OfflineDataset(str(b.write_csv(tmp_path / "a.csv", rows))))
    assert (facts["episodes"], facts["transitions"], facts["unused_columns"]) == (2, 4, ["fps"])


def test_a_lerobot_folder(tmp_path, caplog):
    trajectories = [b.episode(n, TORQUE, n, terminated=True) for n in (4, 3, 5)]
    for number, t in enumerate(trajectories):
        rows = [
            {
                "observation.state": t.observations["observation"][i],
                "observation.image": {"bytes": b"PNG", "path": None},
                "action": t.actions[i],
                "episode_index": number,
                "frame_index": i,
                "next.reward": t.rewards[i],
                "next.done": i >= len(t) - 2,
            }
            for i in range(len(t))
        ]
        b.write_parquet(tmp_path / f"data/chunk-000/episode_{number:06d}.parquet", rows)
    b.write_parquet(tmp_path / "meta/tasks.parquet", [{"task": "push"}])
    (tmp_path / "meta/info.json").write_text("{}")
    (tmp_path / "videos").mkdir()
    with pytest.raises(UserError, match=r"'observation\.image' holds struct.*ObservationKeys\.drop"):
        describe(OfflineDataset(str(tmp_path)))
    assert "no camera frames" in caplog.text

    dataset = OfflineDataset(str(tmp_path))
    dataset.keys.drop = ["image"]
    assert [describe(dataset)[key] for key in ("format", "episodes", "set_aside")] == ["lerobot", 3, 0]
    for t, expected in zip(dataset.trajectories(), trajectories, strict=True):
        assert_same(
            [t.observations["state"][:-1], t.actions], [expected.observations["observation"][:-1], expected.actions]
        )
        assert t.terminated
    assert opened(tmp_path, TORQUE, columns={"observations": "observation.state"}).steps() == 12


def test_parquet_structs_and_nested_lists(tmp_path):
    spaces = Spaces(Dict(grid=Box(0, 1, (2, 3)), arm=Dict(x=b.VECTOR)), CHOICE.action_space)
    t = b.episode(3, spaces)
    seen = [{"grid": t.observations["grid"][i].tolist(), "arm": {"x": t.observations["arm.x"][i]}} for i in range(4)]
    rows = [
        {"obs": seen[i], "next_obs": seen[i + 1], "act": t.actions[i], "rew": t.rewards[i], "done": 0} for i in range(3)
    ]
    assert_same(held(opened(b.write_parquet(tmp_path / "a", rows), spaces)), [t])
    rows[2]["obs"] = seen[2] | {"grid": [[0, 0, 0], [0, 0]]}
    with pytest.raises(UserError, match=r"row 2: 'obs\.grid' has another length than 3"):
        opened(b.write_parquet(tmp_path / "a", rows), spaces)


def test_a_parquet_file_past_the_limit_is_refused_before_it_is_read(tmp_path):
    nothing = pa.nulls(100_000, pa.float64())  # reading these would give another error
    pyarrow.parquet.write_table(pa.table({"obs": nothing, "action": nothing}), tmp_path / "a")
    with pytest.raises(UserError, match="claims to hold 1,600,000.*max_expanded_gb"):
        opened(tmp_path / "a", max_expanded_gb=0.001)


def test_tables_in_a_folder_count_only_where_it_has_no_other_data(tmp_path, caplog):
    def digest():
        return OfflineDataset(str(tmp_path)).fingerprints()

    empty = digest()
    b.write_csv(tmp_path / "log.csv", b.log_rows(b.episodes()))
    b.write_csv(tmp_path / "progress.csv", [{"epoch": 1, "loss": 0.5}])
    assert (opened(tmp_path).steps(), opened(tmp_path).set_aside) == (13, [tmp_path / "progress.csv"])
    assert digest() != empty

    save_trajectory(tmp_path / "a.npz", b.episode(2))
    with pytest.raises(UserError, match=r"log\.csv lies beside data in another format"):
        opened(tmp_path)
    assert opened(tmp_path, quirks={"unread_tables": False}).steps() == 2
    before = digest()
    (tmp_path / "log.csv").unlink()
    assert digest() == before and opened(tmp_path).steps() == 2


def test_a_table_in_another_encoding_is_refused_by_name_in_a_folder(tmp_path, clean):
    (tmp_path / "other.csv").write_text(f"Données\n{clean}", "cp1252")
    with pytest.raises(UserError, match=r"other\.csv is not text in UTF-8"):
        opened(tmp_path)


@pytest.mark.parametrize("write", [b.write_csv, b.write_parquet])
def test_numbers_with_no_role_stop_training_until_they_are_dropped(tmp_path, write):
    path = write(tmp_path / "log", [row | {"speed": 0.5, "note": "fine"} for row in b.log_rows(b.episodes())])
    with pytest.raises(UserError, match=r"no role.*\['speed'\].*'lost_columns': False"):
        opened(path)
    assert_same(held(opened(path, quirks={"lost_columns": False})), by_reward(b.episodes()))


def test_is_terminal_is_a_usual_name(tmp_path, clean):
    (tmp_path / "log.csv").write_text(clean.replace("done", "is_terminal"))
    assert_same(held(opened(tmp_path / "log.csv")), by_reward(b.episodes()))


def test_one_stray_action_is_refused(tmp_path, clean):
    (tmp_path / "log.csv").write_text(with_cell("action", "99999")(clean))
    with pytest.raises(UserError, match="an action is 99999"):
        OfflineDataset(str(tmp_path / "log.csv")).spaces()


def test_a_lerobot_folder_is_held_to_its_counts_and_only_a_success_terminates(tmp_path):
    (tmp_path / "meta").mkdir()
    (tmp_path / "meta/info.json").write_text('{"total_episodes": 2, "total_frames": 7}')
    for number, steps in enumerate([3, 4]):
        ends = [{"next.done": i >= steps - 2, "next.success": bool(number) and i == steps - 1} for i in range(steps)]
        rows = [{"observation.state": [0.5], "action": [0.5], "episode_index": number} | end for end in ends]
        path = b.write_parquet(tmp_path / f"data/{number}.parquet", rows)
    assert [t.terminated for t in OfflineDataset(str(tmp_path)).trajectories()] == [False, True]
    path.write_text("version https://git-lfs.github.com/spec/v1\nsize 9\n")
    for name in (tmp_path, path, path.parent):
        with pytest.raises(UserError, match=r"1\.parquet is a Git LFS pointer.*git lfs pull"):
            describe(OfflineDataset(str(name)))
    path.unlink()
    with pytest.raises(UserError, match="2 episodes and 7 frames, but the files hold 3"):
        describe(OfflineDataset(str(tmp_path)))


def test_one_table_has_a_fingerprint_whatever_its_name(tmp_path):
    paths = [b.write_csv(tmp_path / f"{seed}.txt", b.log_rows(b.episodes(seed=seed))) for seed in range(2)]
    assert len(set(OfflineDataset(paths).fingerprints().values())) == 2
