"""The kernels of `dfm.solvers` and `dfm.scoring` on an NVIDIA GPU."""
