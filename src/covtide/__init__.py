"""Large covariance and precision matrices from time series."""

import lazy_loader

# The public names are listed in __init__.pyi and imported on first use, which keeps start-up quick.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
