"""Tests of whether links cause choices, or linked users are only similar."""
