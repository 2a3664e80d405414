"""Second moments with missing values: each entry averages over the rows in which both its variables are observed."""

from covtide.compute.arrays import Array
from covtide.compute.device import DeviceArray, namespace_of


def pairwise_mean(products: DeviceArray, shared: DeviceArray, least: float = 0.0) -> DeviceArray:
    """Divide sums of `products`, in place, by the weight of the rows `shared`. A weight up to `least` gives zero."""
    xp = namespace_of(products)
    products /= xp.where(shared > least, shared, xp.inf)
    return products


def pairwise_covariance(products: Array, sums: Array, shared: Array, means: Array, least: float = 0.0) -> Array:
    """Return the covariances, from the sums of xⱼxₖ, of xⱼ and of 1 over the rows in which j and k are both observed.

    Variable j is centred at `means[j, k]` for that pair, or at `means[j, 0]` for all pairs.
    """
    crossed = sums * means.T
    return pairwise_mean(products - (crossed + crossed.T) + means * means.T * shared, shared, least)
