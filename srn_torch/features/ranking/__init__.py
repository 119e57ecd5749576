"""Candidate generation and features for the evidence ranker."""
