"""The manual's first page, as its reader would copy it."""

import re
import subprocess
import sys
from pathlib import Path

PAGE = (Path(__file__).parents[2] / "docs/tutorial.md").read_text()
IN_PYTHON, AS_COMMANDS, *FILES = re.findall(r"```\w+\n(.*?)```", PAGE, re.DOTALL)


def write_files(folder):
    """The reader's environment and logs."""
    for text in FILES:
        (folder / text.split()[1]).write_text(text)
    arguments = re.search(r"`python (record.py[^`]*)`", PAGE)[1]
    subprocess.run(["bash", "-ec", f'"$0" {arguments}', sys.executable], cwd=folder, check=True)
