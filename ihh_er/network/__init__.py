"""The frozen `Network`, which is checked when it is made."""
