"""For `accelerate launch -m ginrl.experiments train ...`."""

from .cli import main

main()
