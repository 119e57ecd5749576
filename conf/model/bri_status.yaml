# BRI with a head for status.
name: bri_status
