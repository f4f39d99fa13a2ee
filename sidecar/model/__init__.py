"""The vocabulary: routes, events, decisions, incidents and directives. Imports nothing of ours."""
