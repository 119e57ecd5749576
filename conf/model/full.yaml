# Growth by all four effects of Jamali et al. (2011).
name: full
