"""The ranker of `bri_evidence`: neighbourhood candidates, scored by a learned head."""
