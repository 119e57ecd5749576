# BRI's factors, and a learned head over the local evidence.
name: bri_evidence
