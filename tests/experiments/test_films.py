import base64
import io
import re

from PIL import Image, ImageSequence
from toy_runs import PHASES, run

DRAWN = ["import toy_troubles", "GymTask.env_id = @Drawn"]


def test_the_best_and_the_worst_dev_episode_are_filmed_for_wandb_and_the_report(tmp_path, ginrl):
    run(tmp_path / "run", *DRAWN, "Experiment.log_to_wandb = True")
    ginrl("report", tmp_path / "run", "--out", tmp_path / "report.html")
    films = re.findall(r'alt="([^"]*)" src="data:image/gif;base64,(.*?)"', (tmp_path / "report.html").read_text())
    gifs = {caption: base64.b64decode(text) for caption, text in films}
    colours = {
        caption: [
            frame.convert("RGB").getpixel((0, 0)) for frame in ImageSequence.Iterator(Image.open(io.BytesIO(gif)))
        ]
        for caption, gif in gifs.items()
    }
    assert colours == {
        "best: return 5 in 5 steps, reset seed 1": [(100, 40 * step, 0) for step in range(6)],
        "worst: return 3 in 3 steps, reset seed 0": [(0, 40 * step, 0) for step in range(4)],
    }
    uploaded = sorted(tmp_path.glob("run/wandb/offline-run-*/files/media/videos/films/*.gif"))
    assert [path.read_bytes() for path in uploaded] == list(gifs.values())


def test_a_renderer_that_crashes_costs_only_the_films(tmp_path):
    assert run(tmp_path, *DRAWN, *PHASES, "Drawn.crashes = True")["second"]["heldout"]["episodes"] == 3
    (line,) = [line for line in (tmp_path / "log.txt").read_text().splitlines() if "not filmed" in line]
    assert "second is not filmed" in line and "134" in line and not list(tmp_path.glob("*/films"))


def test_a_fault_in_the_run_s_own_process_costs_only_the_films(tmp_path, monkeypatch):
    def no_room(*arguments):
        raise OSError("No usable temporary directory")

    monkeypatch.setattr("ginrl.experiments.training.films._play", no_room)
    assert run(tmp_path, *DRAWN)["train"]["heldout"]["episodes"] == 3
    assert "train is not filmed: OSError('No usable" in (tmp_path / "log.txt").read_text()
