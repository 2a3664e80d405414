"""The numbers of variables at which a method switches algorithm, and so may change its result.

Each marks where some step stops being affordable. tests/test_cutoffs.py compares the results on both sides. Read them
as ``cutoffs.NAME``, so that a test can make them small. Sizes that change the cost alone stay beside their code.
"""

# An eigendecomposition costs no more than an iterative method, even on a sparse matrix.
MOST_ALWAYS_DECOMPOSED = 300

# O(p³) is affordable for each trial of a search, or each window in time.
MOST_CUBIC_PER_TRIAL = 1000

# O(p³) is affordable a few times on each fold: to blend precisions, restore variances or hold all distances.
MOST_CUBIC_PER_FOLD = 2048

# Every entry of S can be scanned on each fold, with its noise level. Beyond, a sample of the entries stands for all.
MOST_SCANNED = 3000

# With missing values, pairwise moments are formed, repaired and refined by EM. Beyond, the leading modes fill them in.
MOST_PAIRWISE = 4000

# S is formed whole, and may be decomposed once. Beyond, methods work from the rows or from tiles of S.
MOST_DENSE = 5000

# A taper counts the shared rows of each pair. Beyond, missing values count as the mean, which needs no repair.
MOST_PAIRWISE_TAPERED = 250_000
