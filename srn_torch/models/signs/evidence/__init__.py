"""`bri_evidence`: a head over what is locally known about a pair."""
