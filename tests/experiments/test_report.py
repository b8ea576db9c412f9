"""`ginrl report`, on real runs."""

import base64
import json
import shutil
from html.parser import HTMLParser
from unittest.mock import ANY
from xml.etree import ElementTree

import numpy as np
import pytest
from toy_runs import NO_ENVIRONMENT, PHASES, RELAY, column, run, run_ppo

from ginrl.experiments.analysis.report import plots
from ginrl.experiments.analysis.report.history import Curve, History, mean_curve
from ginrl.experiments.metrics.run_log import RunLog
from ginrl.experiments.storage.folder import RunFolder

SCRIPTED = [*PHASES, "first/Experiment.script = 'random'", "first/Experiment.train_batches_per_epoch = 0"]


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.images, self.rows = set(), {}, []
        self.feed(path.read_text(encoding="utf-8"))
        self.rows = [[text.strip() for text in row] for row in self.rows]

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        if tag == "img":
            kind, _, content = dict(attrs)["src"].partition(",")
            assert kind == "data:image/svg+xml;base64"
            self.images[dict(attrs)["alt"]] = ElementTree.fromstring(base64.b64decode(content))
        elif tag in ("tr", "h2", "summary"):
            self.rows.append([])
        elif tag in ("td", "th"):
            self.rows[-1].append("")

    def handle_data(self, data):
        if self.rows and self.rows[-1]:
            self.rows[-1][-1] += data


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    for seed in (0, 1):
        run(folder / f"agent-seed{seed}", *SCRIPTED, f"Run.seed = {seed}")
    run(folder / "other", *SCRIPTED, "Agent.gamma = 0.5")
    return folder


def test_a_report_holds_scores_figures_and_differences_and_fetches_nothing(runs, tmp_path, ginrl):
    for name in ("one", "two"):
        ginrl("report", *sorted(runs.iterdir()), "--out", tmp_path / name / "report.html")
    assert (tmp_path / "one/report.html").read_bytes() == (tmp_path / "two/report.html").read_bytes()
    page = Page(tmp_path / "one/report.html")
    assert list(page.images)[:3] == ["dev/mean_return", "recent/mean_return", "recent/mean_length"]
    assert page.images.keys() > {"learn/critic_loss", "critic/value and critic/return", "seconds by activity"}
    assert ["1 agent", "Cue", ANY, "first: 0 updates, 40 steps\nsecond: 4 updates, 40 steps"] in page.rows
    assert ["1 agent", "second", "4", ANY, "3 / 4 / 5", "50%", "50%", "0%"] in page.rows
    assert not page.tags & {"script", "link", "iframe", "a"}
    heldout = [column(runs / f"agent-seed{seed}", "heldout/mean_return")[-1] for seed in (0, 1)]
    row = next(row for row in page.rows if row[:2] == ["second", "0, 1"])
    assert row[3].startswith(f"{np.mean(heldout):.3f} ± ") and row[4] == f"{heldout[0]:.4g}, {heldout[1]:.4g}"
    start = page.rows.index(["", "1 agent", "2 other"])
    assert [row for row in page.rows[start + 1 :] if len(row) == 3 and not row[1].startswith("seed")] == [
        ["Agent.gamma", "0.999", "0.5"]
    ]


def test_the_figures_draw_what_was_logged(runs):
    history = History(folder := runs / "other")
    level = RunLog(RunFolder(folder)).data_return
    assert level == json.loads((folder / "summary.json").read_text())["phases"]["first"]["train"]["mean_return"]
    arms = [plots.ArmCurves("#123456", [history], level)]
    figure = plots.curves(arms, ["first", "second"], "", {"dev/mean_return": "-"}, with_data=True)
    assert [axes.get_title() for axes in figure.axes] == ["first", "second"]
    seed, _, data = figure.axes[1].lines
    assert seed.get_xydata().T.tolist() == [[0, 20, 40], column(folder, "dev/mean_return")[-3:]]
    assert data.get_ydata() == [level, level]

    lines = [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]
    spent = [sum(x.get(f"seconds/{kind}", 0) for x in lines if x["phase"] == "second") for kind in plots.ACTIVITIES]
    bars = plots.time_spent(arms, ["second"]).axes[0].patches
    assert [bar.get_height() for bar in bars] == pytest.approx(spent) and min(spent) > 0


def test_an_arm_that_collects_nothing_keeps_its_curve_and_twins_are_told_apart(runs, tmp_path, ginrl):
    run(tmp_path / "online")
    run(
        tmp_path / "offline", "Experiment.train_timesteps_per_epoch = 0", f"OfflineDataset.path = '{runs}/other/buffer'"
    )
    arms = [plots.ArmCurves("#123456", [History(tmp_path / name)], None) for name in ("online", "offline")]
    (axes,) = plots.curves(arms, ["train"], "", {"dev/mean_return": "-"}).axes
    assert axes.get_xlabel() == "updates" and {tuple(line.get_xdata()) for line in axes.lines} == {(0, 2, 4)}

    run(tmp_path / "patient", "Experiment.env_timeout = 900.0")
    ginrl("report", tmp_path / "online", tmp_path / "patient", "--out", tmp_path / "report.html")
    assert ["Experiment.env_timeout", "300.0", "900.0"] in Page(tmp_path / "report.html").rows


@pytest.mark.parametrize("task", [["Experiment.traj_save_len = 2"], RELAY], ids=["pieces", "team"])
def test_the_data_s_return_is_that_of_whole_episodes(tmp_path, task):
    whole = ["Experiment.train_scenarios_per_epoch = 3", "Experiment.stagger_traj_file_lengths = False", *task]
    played = run(tmp_path / "source", "import toy_teams", *whole)["train"]["train"]
    offline = run(tmp_path / "run", *task, f"OfflineDataset.path = '{tmp_path}/source/buffer'")["train"]["data"]
    assert offline["offline_episodes"] > played["episodes"] == 6
    assert offline["offline_mean_return"] == pytest.approx(played["mean_return"]) != 0


def test_the_mean_goes_only_as_far_as_every_seed():
    seeds = [Curve(np.array([0, 2, 4]), np.array([0, 2, 4])), Curve(np.array([0, 3]), np.array([6, 0]))]
    assert [part.tolist() for part in mean_curve(seeds)] == [[0, 2, 3], [3, 2, 1.5]]


def test_names_and_settings_stay_text(tmp_path, ginrl):
    name = "_<script>alert(1)<b> $x^$ {{ 7 }} & 試験"
    run_ppo(tmp_path / name, "Experiment.wandb_project = '<i onclick=x>'")
    run_ppo(tmp_path / "plain", "PPO.clip = 0.1")
    ginrl("report", tmp_path / name, tmp_path / "plain", "--out", tmp_path / "report.html")
    page = Page(tmp_path / "report.html")
    assert ["", f"1 {name}", "2 plain"] in page.rows and not page.tags & {"script", "b", "i"}
    assert ["Experiment.wandb_project", "<i onclick=x>", "ginrl"] in page.rows


def test_a_run_that_is_still_going_and_one_with_no_environment_are_drawn(runs, tmp_path, ginrl):
    going = shutil.copytree(runs / "other", tmp_path / "going")
    (going / "summary.json").unlink()
    (going / "metrics.jsonl").write_bytes((going / "metrics.jsonl").read_bytes()[:-9])
    run(tmp_path / "offline", *NO_ENVIRONMENT, f"OfflineDataset.path = '{going / 'buffer'}'")
    ginrl("report", going, tmp_path / "offline", "--out", tmp_path / "report.html")
    page = Page(tmp_path / "report.html")
    assert ["second", "unfinished", "-", "-", "-"] in page.rows
    assert page.images.keys() > {"dev/mean_return", "dev/action_nll"}


def test_what_cannot_be_drawn_is_named(runs, tmp_path, ginrl):
    damaged, empty = (shutil.copytree(runs / "other", tmp_path / name) for name in ("damaged", "empty"))
    (damaged / "metrics.jsonl").write_text((damaged / "metrics.jsonl").read_text().replace("\n", "\n[]\n", 1))
    (empty / "metrics.jsonl").unlink()
    out = ["--out", tmp_path / "report.html"]
    for words, cause in [
        ([damaged, *out], "metrics.jsonl, line 2, is damaged"),
        ([empty, *out], "has logged no dev score yet"),
        ([tmp_path, *out], "is not a ginrl run"),
        ([runs / "other", *out, "--metric", "ses"], "the dev metric 'ses'. Give --metric one of: episodes, "),
        ([runs / "other", "--out", damaged / "config.gin"], "must end in .html"),
    ]:
        assert cause in ginrl("report", *words, status=2).err
    assert not (tmp_path / "report.html").exists()
