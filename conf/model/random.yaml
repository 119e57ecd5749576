# Signs from a coin.
name: random
