"""Many processes: fleets of actors and sweeps of runs, on this host, on Ray and on Slurm."""
