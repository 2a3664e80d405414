"""The parts of a taper: where the variables lie, which are neighbours, and the weight of each pair."""
