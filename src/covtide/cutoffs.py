"""The numbers of variables at which a method switches algorithm, and so may change its result.

Each marks where some step stops being affordable. tests/test_cutoffs.py compares the results on both sides. Read them
as ``cutoffs.NAME``, so that a test can make them small. Sizes that change the cost alone stay beside their code.
"""

# Fits are cheap and losses noisy, so cross-validation takes its most folds. From here on it takes fewer.
FEWER_FOLDS_FROM = 150

# An eigendecomposition costs no more than an iterative method, even on a sparse matrix. It is also cheap enough to
# compare bandwidths on twice as many blocks.
MOST_ALWAYS_DECOMPOSED = 300

# O(p³) is affordable for each trial of a search, each window in time, or a null space that few fits use.
MOST_CUBIC_PER_TRIAL = 1000

# A search can afford four folds, and fits past the optimum. Beyond, it takes two, stops once gains fall sharply,
# and tunes an O(p³) family on a sample of the variables.
MOST_FULLY_SEARCHED = 1500

# O(p³) is affordable a few times on each fold: to blend precisions, restore variances or hold all distances.
MOST_CUBIC_PER_FOLD = 2048

# Every entry of S can be scanned on each fold, with its noise level. Beyond, a sample of the entries stands for all.
MOST_SCANNED = 3000

# With missing values, EM starts from pairwise moments and is exact. Beyond, it completes the rows, in O(np).
MOST_PAIRWISE = 1000

# Pairwise moments can be repaired, and short histories regressed, a few times in a fit.
MOST_REPAIRED = 4000

# S is formed whole, and may be decomposed once. Beyond, methods work from the rows or from tiles of S.
MOST_DENSE = 5000

# A sparse Cholesky factor gives exact variances. Beyond, it passes over the ancestors that hardly affect a variable.
MOST_EXACT_VARIANCES = 12_000

# In a blend, shrinkage and factor models are judged on all the variables. Beyond, on a sample of half as many.
MOST_CONTESTED = 20_000

# Without places, all pairs are compared to find each variable's neighbours. Beyond, only those within like groups.
MOST_PAIRED = 25_000
