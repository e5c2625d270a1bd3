"""What trains a method: recipes, batches, the one loop, the run store, GPUs and Slurm."""
