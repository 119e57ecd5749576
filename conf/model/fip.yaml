# Factors of ratings and of whether a link exists: homophily, without signs.
name: fip
# The name fixes:
p: 1.0
q: 1.0
