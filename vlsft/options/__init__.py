"""Typed options: one definition for flags, YAML and args.json."""
