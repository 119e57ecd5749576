# Growth by all four effects, with latent classes, fitness, rating offsets and signs.
name: latent
