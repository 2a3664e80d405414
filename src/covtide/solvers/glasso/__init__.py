"""The graphical lasso, on the CPU and on a GPU."""
