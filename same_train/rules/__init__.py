"""SAME's three rules, and the covariance that they share."""
