"""The driver, and the steps that it can drive."""
