# Growth by all four effects, reciprocity and recency.
name: extended
