# Signs from a logistic regression on degree and triad counts. It has no factors.
name: triads
