"""Upgrades of saved states from released formats. `table` orders them; the other modules define them."""
