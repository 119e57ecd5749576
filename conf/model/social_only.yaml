# Growth by transitivity and social influence.
name: social_only
