# Factors that explain both ratings and ties (Yang et al. 2012).
name: bri
