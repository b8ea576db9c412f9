"""Maps the top-level folders into the one import name `ginrl`."""

from pathlib import Path

from setuptools import setup

ROOT = Path(__file__).parent
FOLDERS = ["data", "encoders", "agent", "envs", "experiments", "gin_configs"]

setup(
    name="ginrl",
    version="0.2.0",
    description="Pretrain a transformer agent on offline data and fine-tune it online, from one gin file.",
    long_description=(ROOT / "README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    python_requires=">=3.11",
    packages=[
        ".".join(["ginrl", *init.parent.relative_to(ROOT).parts])
        for folder in FOLDERS
        for init in sorted((ROOT / folder).rglob("__init__.py"))
    ],
    package_dir={f"ginrl.{folder}": folder for folder in FOLDERS},
    package_data={
        "ginrl.gin_configs": ["*.gin", "*/*.gin"],
        "ginrl.envs.pokemon": ["*.js", "*.json"],
        "ginrl.experiments.analysis.report": ["*.html"],
    },
    entry_points={"console_scripts": ["ginrl = ginrl.experiments.cli:main"]},
    install_requires=[
        "accelerate>=1.10",
        "annotated-types>=0.7",
        "click>=8.4.2",
        "cloudpickle>=3",
        "filelock>=3.13",
        "gin-config==0.5.0",  # exact: the config loader uses gin's parser and registry
        "gymnasium>=1.2",
        "h5py>=3.11",
        "jinja2>=3.1.6",  # transformers renders no chat template with an earlier one
        "matplotlib>=3.9",
        "numpy>=2.0.2",
        "pillow>=10",
        "psutil>=5.9",
        "pyarrow>=21",  # earlier versions have an extension type that unpickles what a file holds
        "pydantic>=2.7",
        "safetensors>=0.8",
        "scipy>=1.15",
        "submitit>=1.5.4",
        "torch>=2.11",
        "tqdm>=4.66",
        "wandb>=0.30",  # the first with login(prompt=...)
        "wandb-workspaces>=0.4.14",
    ],
    extras_require={
        "driving": ["metadrive-simulator==0.4.3; python_version < '3.12'"],
        "export": ["onnx>=1.18", "onnxruntime>=1.22", "onnxscript>=0.6"],
        "flash": ["flash-attn>=2.7"],
        "language": ["bm25s>=0.2.10", "peft>=0.18", "PyStemmer>=2.2.0.3", "rapidfuzz>=3", "transformers>=5.27"],
        "manipulation": ["gym-pusht>=0.1.6", "ogbench>=1.2.2", "pymunk<7"],
        "memory": ["popgym>=1.0.7"],
        "minari": ["minari[hdf5]>=0.5.3", "pillow"],
        "minatar": ["minatar>=1.0.15"],
        "minigrid": ["minigrid>=3"],
        "mujoco": ["gymnasium[mujoco]"],
        "multiagent": ["pettingzoo>=1.26", "pygame-ce>=2.3"],
        "pokemon": ["lz4>=4.3.2", "poke-env==0.15.0"],
        # 1.2.1 changed the Adroit hand's dense rewards under the same ids. Minari's datasets hold the changed ones.
        # From mujoco 3.12 a joint's type no longer equals its enum, and the Fetch, hand and kitchen tasks assert that.
        "robotics": ["gymnasium-robotics>=1.4.2", "gymnasium[mujoco]", "mujoco<3.12"],
        "tensorboard": ["tensorboard>=2.18"],
        "video": ["gymnasium[classic-control]", "imageio[ffmpeg]"],
        "zarr": ["zarr>=3.1"],
        "bench": ["stable-baselines3>=2.7"],
        "dev": [
            "build",
            "hypothesis",
            "ipykernel",
            "pyright",
            "pytest",
            "pytest-xdist",
            "ruff",
            "setuptools>=77.0.3",
        ],
    },
)
