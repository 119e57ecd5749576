"""Parsers that turn files and objects into tables."""
