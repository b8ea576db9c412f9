"""Converts a policy, checks the result, and only then writes it."""

import json
from importlib.metadata import version
from pathlib import Path
from typing import Any

from ...agent.learner import Learner
from ...data import Spaces, UserError
from ...encoders import TformerTrajEncoder
from ..loading.acting import load_learner
from ..loading.request import PathLike
from ..runtime.files import write_output
from ..storage.folder import RunFolder
from .check import Check
from .conversion import PROBES, convert
from .step import Networks

FORMAT = 1  # of the inputs, the outputs and the metadata
SHORTEST_CHECK = 100  # steps of the long episode
LARGEST_WEIGHTS = 2**31 - 2**24  # bytes; an ONNX file is one protobuf message, which must stay under 2 GiB


def export_policy(run: PathLike, out: PathLike, checkpoint: str | None = None) -> dict[str, Any]:
    """Writes the greedy policy of a run's selected checkpoint, or of another, as ONNX. Returns facts about the file."""
    out = Path(out)
    if out.suffix.lower() != ".onnx" or out.is_dir():
        raise UserError(f"--out must name a file that ends in .onnx, not {out}.")
    folder = RunFolder(run)
    # Resolved once, since a run that is still training may select another checkpoint at any time.
    phase, stored = folder.find(checkpoint)
    learner, spaces = load_learner(run, f"{phase}/{stored.path.name}")
    name = stored.path.relative_to(folder.path).as_posix()
    model, facts = checked_model(learner, spaces, {"checkpoint": name})
    write_output(out, model)
    return {"out": str(out), "checkpoint": name, **facts}


def checked_model(learner: Learner, spaces: Spaces, metadata: dict[str, str]) -> tuple[bytes, dict[str, Any]]:
    """The content of an ONNX file that acts as the learner's greedy policy does, and facts about it."""
    networks = Networks.of(learner, learner.policy(False))
    _require_size(networks)
    model = convert(networks, spaces)
    probed = model.SerializeToString()

    del model.graph.output[: len(PROBES)]
    model.producer_name = "ginrl"
    model.producer_version = version("ginrl")
    for key, value in {"format": str(FORMAT), "spaces": json.dumps(spaces.to_json()), **metadata}.items():
        model.metadata_props.add(key=key, value=value)
    content = model.SerializeToString()

    steps = _steps_to_check(learner, networks)
    Check(learner, spaces, content, probed).run(steps)
    return content, {
        "inputs": [each.name for each in model.graph.input],
        "state_size": model.graph.input[-1].type.tensor_type.shape.dim[1].dim_value,
        "checked_steps": steps,
    }


def _require_size(networks: Networks) -> None:
    parts = (networks.tstep_encoder, networks.traj_encoder, networks.actor)
    size = sum(weight.nbytes for part in parts for weight in part.parameters())
    if size > LARGEST_WEIGHTS:
        raise UserError(f"The policy's weights take {size / 2**30:.2f} GiB, and one ONNX file holds less than 2 GiB.")


def _steps_to_check(learner: Any, networks: Networks) -> int:
    """The length of an episode in which every memory fills up, and then has to forget."""
    encoder = networks.traj_encoder
    if not getattr(encoder, "remembers", True):
        context = 0
    elif networks.block:
        context = 3 * networks.block  # by then both of PPO's memories have started afresh
    else:
        context = encoder.cache_size if isinstance(encoder, TformerTrajEncoder) else learner.setup.sampling.max_steps
    return max(SHORTEST_CHECK, context + context // 4)
