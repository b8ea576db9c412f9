"""The datasets: fixed data, the replay buffer and their mixture, and how windows are drawn from them."""
