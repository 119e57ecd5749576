# The balance head alone.
name: balance
# The name fixes:
q3: 1.0
