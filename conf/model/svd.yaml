# Factors of the ratings alone.
name: svd
# The name fixes:
p: 1.0
q: 1.0
