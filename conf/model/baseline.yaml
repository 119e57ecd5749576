# Growth by popularity alone.
name: baseline
