"""The folder of a LeRobot dataset: its steps are in `data/`, as Parquet, and `meta/` describes them."""

import json
from pathlib import Path

from .reading import Reading, parsing


def without_metadata(files: list[Path], reading: Reading) -> list[Path]:
    """The files, less those of a LeRobot dataset that are no steps. Its `meta/` holds Parquet files too."""
    for root in [path.parents[1] for path in files if path.name == "info.json" and path.parent.name == "meta"]:
        if tables := [path for path in files if path.suffix == ".parquet" and path.is_relative_to(root / "data")]:
            _check_frames(root / "meta/info.json", tables, reading)
            if (root / "videos").is_dir():
                reading.warn(f"{root / 'videos'} is not read, so the observations have no camera frames.")
            files = [path for path in files if path.is_relative_to(root / "data") or not path.is_relative_to(root)]
    return files


def _check_frames(info: Path, tables: list[Path], reading: Reading) -> None:
    from .parquet import count_rows  # only now, since pyarrow is slow to import

    with parsing(info, AttributeError, OSError, RecursionError, ValueError):
        stated = json.loads(info.read_bytes())
        episodes, frames = stated.get("total_episodes"), stated.get("total_frames")
    if frames is not None and (found := sum(map(count_rows, tables))) != frames:
        finding = f"{info} states {episodes} episodes and {frames} frames, but the files hold {found} frames."
        reading.quirks.suspect("missing_files", f"{finding} Copy or download the dataset again.")
