"""How trajectories are held in memory and on disk, and packed into batches."""
