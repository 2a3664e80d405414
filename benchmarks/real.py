"""The real time series with thirty or more variables, each transformed as its field would."""

import numpy as np
import pandas as pd
import xarray as xr
from scipy.io import loadmat

from benchmarks.harness import data_folder


def stock_returns(zero_splits: bool = True) -> np.ndarray:
    """Daily log returns of 452 stocks. `zero_splits` sets those beyond ±0.3, mostly unadjusted splits, to zero."""
    returns = np.diff(np.log(pd.read_csv(data_folder() / "huge_stockdata_prices.csv").to_numpy()), axis=0)
    return np.where(zero_splits & (np.abs(returns) > 0.3), 0, returns)


def field(file: str, variable: str, monthly: bool = True) -> xr.DataArray:
    values = xr.load_dataset(data_folder() / file)[variable].astype(float)
    return values.groupby("time.month") - values.groupby("time.month").mean() if monthly else values


def macro() -> np.ndarray:
    """FRED-MD, made stationary by the codes in its second line, less the cells that McCracken and Ng call outliers."""
    table = pd.read_csv(data_folder() / "fredmd_2019-10_current.csv", index_col=0).dropna(how="all")
    columns = []
    for _, column in table.items():
        code, values = int(column.iloc[0]), column.iloc[1:]
        values = np.log(values) if code in (4, 5, 6) else values / values.shift() if code == 7 else values
        for _ in range({2: 1, 3: 2, 5: 1, 6: 2, 7: 1}.get(code, 0)):
            values = values.diff()
        columns.append(values)
    rows = np.column_stack(columns)[2:]
    low, median, high = np.nanquantile(rows, [0.25, 0.5, 0.75], axis=0)
    return np.where(np.abs(rows - median) > 10 * (high - low), np.nan, rows)


def series() -> dict[str, np.ndarray | xr.DataArray]:
    """The ten series on which held-out likelihood is measured."""
    folder = data_folder()
    industries = pd.read_csv(folder / "30_Industry_Portfolios.CSV", skiprows=11, nrows=1138, index_col=0)
    return {
        "stocks": stock_returns(),
        "industries": industries.to_numpy(),
        "macro": macro(),
        "HadISST": field("HadISST_sst_5x5.nc", "sst"),
        "winter SST": field("sst_ndjfm_anom.nc", "sst", monthly=False),
        "wind": field("NCEP_wind10m_5x5.nc", "u"),
        "fMRI 31": pd.read_csv(folder / "nitime_fmri_timeseries.csv").to_numpy(),
        "fMRI 94": loadmat(folder / "bold_94_regions.mat")["tc"].T,
        "calls": np.sqrt(pd.read_csv(folder / "callcenter_1999_wide.csv", index_col=0).to_numpy() + 0.25),
        "ozone": pd.read_csv(folder / "ozone2.csv", index_col=0).to_numpy(),
    }


def more_series() -> dict[str, np.ndarray | xr.DataArray]:
    """All the others, except ERSST."""
    folder = data_folder()
    prices = pd.read_csv(folder / "ftse100_prices.csv.gz", index_col=0).to_numpy()
    scans = {path.name.split("_")[0]: np.loadtxt(path, delimiter=",").T for path in sorted(folder.glob("cni/*.csv"))}
    return {
        "FTSE": np.diff(np.log(prices), axis=0),
        "wind, northward": field("NCEP_wind10m_5x5.nc", "v"),
        "EEG": np.fromfile(folder / "eeglab_data.fdt", "<f4").reshape(-1, 32).astype(float),
        **{f"bold {path.stem}": loadmat(path)["tc"].T for path in sorted(folder.glob("bold/*.mat"))},
        **{f"cni {name}": rows for name, rows in scans.items()},
    }


def ersst() -> xr.DataArray:
    return field("ERSST_v5_sst.mnmean.nc", "sst")


def as_table(rows: np.ndarray | xr.DataArray) -> np.ndarray:
    """Flatten a field, without its masked cells."""
    table = np.asarray(rows, dtype=float).reshape(len(rows), -1)
    return table[:, ~np.isnan(table).all(axis=0)]
