"""Linear modes of a table: EOFs, sparse and supervised components, ICA and CCA."""
