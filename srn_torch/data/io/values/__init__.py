"""Parsers that turn a column into ids, numbers, signs or times."""
