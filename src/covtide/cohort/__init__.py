"""Studies of many subjects: a population, estimates that borrow from it, and tests between groups."""
