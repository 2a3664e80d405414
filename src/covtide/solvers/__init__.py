"""Python drivers over compiled sweeps."""
