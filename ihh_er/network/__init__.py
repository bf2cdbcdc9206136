"""The families of conditional distributions, and the frozen `Network` made of them."""
