"""The hardware that a build is for: cores, the chips around them, and an implant's budget."""
