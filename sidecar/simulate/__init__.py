"""Plays an outage script against the rules, through the real engine on a virtual clock."""
