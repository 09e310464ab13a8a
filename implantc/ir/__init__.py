"""The intermediate representations: a float Graph and an integer Program."""
