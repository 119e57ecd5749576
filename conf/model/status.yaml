# The status head alone.
name: status
# The name fixes:
q3: 1.0
