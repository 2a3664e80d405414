"""Reading NetCDF, Zarr, NumPy, MATLAB, imaging and signal files."""
