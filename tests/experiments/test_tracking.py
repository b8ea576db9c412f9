import json
import re
import shutil
import socket
import struct
import threading
from contextlib import suppress
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from toy_runs import PHASES, TINY, column, python, records, run, run_ppo
from wandb.proto.wandb_internal_pb2 import Record

from ginrl.data.errors import Terminated, UserError
from ginrl.experiments.metrics.logger import MetricsLogger, Progress
from ginrl.experiments.metrics.panels import PANELS
from ginrl.experiments.metrics.tracking import Wandb
from ginrl.experiments.training.phase import Phase

BLOCK, HEADER = 32768, 7


def wandb_records(folder):
    """An offline run's log is cut into blocks, and a record into chunks that end with one of kind 1 or 4."""
    (path,) = folder.glob("wandb/offline-run-*/run-*.wandb")
    data, at, record = path.read_bytes(), HEADER, b""
    while at + HEADER <= len(data):
        _, size, kind = struct.unpack_from("<IHB", data, at)
        record += data[at + HEADER : at + HEADER + size]
        at += HEADER + size
        if -at % BLOCK < HEADER:
            at += -at % BLOCK
        if kind in (1, 4):
            yield Record.FromString(record)
            record = b""


def as_dict(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


def test_an_offline_wandb_run_holds_the_metrics_and_the_settings(tmp_path):
    run(tmp_path, "Experiment.log_to_wandb = True", "Experiment.wandb_project = 'toys'", "Agent.gamma = 0.75")
    found = list(wandb_records(tmp_path))
    history = [as_dict(record.history.item) for record in found if record.HasField("history")]
    assert [{k: row[k] for k in ours} for row, ours in zip(history, records(tmp_path), strict=True)] == records(
        tmp_path
    )
    start = next(record.run for record in found if record.HasField("run"))
    assert (start.project, start.run_id) == ("toys", json.loads((tmp_path / "run.json").read_text())["id"])
    assert as_dict(start.config.update).items() > {"Agent.gamma": 0.75, "Agent.tau": 0.003}.items()


def test_one_wandb_run_spans_phases_and_resumes_with_summaries(tmp_path, monkeypatch):
    monkeypatch.setenv("WANDB_RUN_ID", "fromasweep")
    run(tmp_path, *PHASES, "Experiment.log_to_wandb = True", "Experiment.score_heldout = False")
    monkeypatch.delenv("WANDB_RUN_ID")
    before, found = len(records(tmp_path)), list(wandb_records(tmp_path))
    shutil.rmtree(tmp_path / "wandb")  # two starts in one second would share a folder
    bindings = [*PHASES, "Experiment.log_to_wandb = True", "first/Experiment.score_heldout = False"]
    phases = run(tmp_path, *bindings, "second/Experiment.epochs = 3")
    found += wandb_records(tmp_path)

    assert [record.run.run_id for record in found if record.HasField("run")] == ["fromasweep"] * 2
    steps = [record.history.step.num for record in found if record.HasField("history")]
    assert steps == list(range(len(records(tmp_path)))) and len(steps) > before
    summary = as_dict(item for record in found for item in record.summary.update)
    assert summary["first/dev/mean_return"] == phases["first"]["dev"]["mean_return"]
    assert summary["final/heldout/mean_return"] == phases["second"]["heldout"]["mean_return"]


@pytest.mark.parametrize("error, code, preempted", [(None, 0, 0), (UserError(), 1, 0), (Terminated(143), 1, 1)])
def test_wandb_learns_how_a_run_ended_and_has_a_limited_time_to_upload(error, code, preempted, tmp_path, monkeypatch):
    limits, close = [], Wandb.close
    monkeypatch.setattr(
        Wandb, "close", lambda self, *e: (limits.append(self._run.settings.finish_timeout), close(self, *e))
    )
    if error:
        monkeypatch.setattr(Phase, "learn", Mock(side_effect=error))
    with suppress(UserError, Terminated):
        run(tmp_path, "Experiment.log_to_wandb = True", "Experiment.epochs = 1")
    found = list(wandb_records(tmp_path))
    assert [record.exit.exit_code for record in found if record.HasField("exit")] == [code]
    assert sum(record.HasField("preempting") for record in found) == preempted
    assert limits == [120]


def test_a_metric_that_only_some_updates_yield_is_the_mean_over_those():
    logger = MetricsLogger("train", Progress(), [])
    for metrics in ({"loss": 1.0, "rare": 2.0}, {"loss": 2.0, "rare": 4.0}, {"loss": 6.0}):
        logger.note_update(metrics)
    logger.log_updates(skipped=0)
    assert (logger.latest["learn/loss"], logger.latest["learn/rare"]) == (3, 3)


WITHOUT_LOGIN = """
import os, sys
for name in ("WANDB_MODE", "WANDB_API_KEY", "WANDB_IDENTITY_TOKEN_FILE", "WANDB_CONFIG_DIR", "NETRC"):
    os.environ.pop(name, None)
from toy_runs import run
run(sys.argv[1], "Experiment.log_to_wandb = True")
"""


def test_without_a_login_wandb_logs_offline_and_says_how_to_sync(tmp_path):
    with socket.socket() as closed:  # bound, so that nothing else can listen there
        closed.bind(("127.0.0.1", 0))
        url, folder = f"http://127.0.0.1:{closed.getsockname()[1]}", tmp_path / "run"
        result = python("-c", WITHOUT_LOGIN, folder, cwd=TINY.parent, HOME=str(tmp_path), WANDB_BASE_URL=url)
    assert result.returncode == 0, result.stderr
    assert (
        f"not logged in. To upload later, run: wandb login && wandb sync {folder}/wandb/offline-run-*" in result.stderr
    )
    assert sum(record.HasField("history") for record in wandb_records(folder)) == len(records(folder))


def test_the_panels_name_what_wandb_gets_and_each_metric_has_one_axis(tmp_path):
    found = []
    for train in (run, run_ppo):
        train(tmp_path / train.__name__, "Experiment.log_to_wandb = True")
        found += wandb_records(tmp_path / train.__name__)
    logged = {name for record in found for name in as_dict(record.history.item) if "/" in name}
    defined = [record.metric for record in found if record.HasField("metric")]
    axes = {metric.name: metric.step_metric for metric in defined}
    assert not any(metric.glob_name for metric in defined) and axes.keys() >= logged
    assert (axes["recent/mean_return"], axes["dev/mean_return"]) == ("env_steps", "updates")
    drawn = {name: panel.x for panel in PANELS for name in panel.metrics if "success" not in name}
    assert drawn.items() <= axes.items()


@pytest.fixture
def server(tmp_path):
    """A stand-in for wandb's GraphQL service, which saves views and refuses runs. `call` runs Python against it."""
    views = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            request = json.loads(body) if self.path == "/graphql" else {"query": ""}
            status, reply = 200, {"data": {"viewer": {"id": "1", "entity": "lab"}}}
            if "upsertBucket" in request["query"]:
                status, reply = 400, {"errors": [{"message": "the run was deleted"}]}
            elif "upsertView" in request["query"] and request["variables"]["projectName"] == "absent":
                status, reply = 404, {"errors": [{"message": "project not found"}]}
            elif "upsertView" in request["query"]:
                views.append(request["variables"])
                reply = {"data": {"upsertView": {"view": {"id": "2", "name": views[-1]["name"]}}}}
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(reply).encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as stand_in:
        threading.Thread(target=stand_in.serve_forever, daemon=True).start()
        online = {"WANDB_MODE": "online", "WANDB_API_KEY": "0" * 40, "HOME": str(tmp_path)}
        url = f"http://127.0.0.1:{stand_in.server_port}"
        yield SimpleNamespace(call=partial(python, WANDB_BASE_URL=url, **online), views=views)
        stand_in.shutdown()


ONE_RECORD = """
import pathlib, sys
from ginrl.experiments.metrics.tracking import Wandb
with Wandb(pathlib.Path(sys.argv[1]), "abc", {}, "toys", None, None) as tracker:
    tracker.log({"updates": 1, "learn/loss": 2.0})
"""


def test_a_run_that_wandb_refuses_is_logged_offline(server, tmp_path):
    result = server.call("-c", ONE_RECORD, tmp_path)
    assert result.returncode == 0, result.stderr
    assert re.search("wandb logs offline: .*the run was deleted", result.stderr)
    (row,) = [as_dict(record.history.item) for record in wandb_records(tmp_path) if record.HasField("history")]
    assert row["learn/loss"] == 2


def test_the_dashboard_is_saved_with_its_sections_axes_and_grouping(server):
    result = server.call("-m", "ginrl.experiments", "dashboard", "--project", "toys")
    assert result.returncode == 0 and "/lab/toys?nw=" in result.stdout, result.stderr
    (view,) = server.views
    spec = json.loads(view["spec"])["section"]
    sections = {each["name"]: each["panels"] for each in spec["panelBankConfig"]["sections"]}
    assert list(sections) == ["Score", "Training", "Critic", "Time"]
    assert spec["runSets"][0]["grouping"] == [{"section": "run", "name": "group"}]
    panels = [panel["config"] for each in sections.values() for panel in each]
    assert [(each["xAxis"], *each["metrics"]) for each in panels if "metrics" in each] == [
        (panel.x, *panel.metrics) for panel in PANELS
    ]

    refused = server.call("-m", "ginrl.experiments", "dashboard", "--project", "absent")
    assert refused.returncode == 2 and re.search("project 'absent': .*project not found", refused.stderr)


def test_the_seeds_of_a_method_share_a_group_unasked(tmp_path):
    run(folder := tmp_path / "online-12ab34-seed7", "Experiment.log_to_wandb = True", "Experiment.epochs = 0")
    start = next(record.run for record in wandb_records(folder) if record.HasField("run"))
    assert (start.display_name, start.run_group) == (folder.name, "online-12ab34")


@pytest.mark.parametrize("learner, train", [("Agent", run), ("PPO", run_ppo)])
def test_a_critic_s_forecast_comes_to_meet_the_discounted_return(tmp_path, learner, train):
    steady = ["GymTask.env_id = @Wage", f"{learner}.gamma = 0.5", f"{learner}.reward_multiplier = 3.0"]
    steady += ["Experiment.epochs = 12", "Experiment.train_batches_per_epoch = 10", "Experiment.ckpt_interval = 12"]
    train(tmp_path, *steady, *{"Agent": ["Agent.tau = 0.5"], "PPO": ["PPO.epochs = 5"]}[learner])
    values = column(tmp_path, "critic/value")
    assert set(column(tmp_path, "critic/return")) == {1 + 2 / 2 + 3 / 4}
    assert abs(values[0] - 2.75) > 1 and values[-1] == pytest.approx(2.75, abs=0.3)


def test_tensorboard_holds_the_metrics_by_update(tmp_path):
    reader = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    run(tmp_path, "Experiment.log_to_tensorboard = True")
    events = reader.EventAccumulator(str(tmp_path / "tensorboard")).Reload().Scalars("learn/loss")
    assert [event.step for event in events] == [2, 4]
    assert [event.value for event in events] == pytest.approx(column(tmp_path, "learn/loss"))
