# BRI with a head for structural balance.
name: bri_balance
