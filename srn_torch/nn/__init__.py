"""The modules and their losses."""
