"""What the matrices are for: modes, filters, discriminants and portfolios."""
