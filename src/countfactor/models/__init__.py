"""The estimators, one in each file, and the contract that they share."""
