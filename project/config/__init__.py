"""The study file: its schema, watched directories and plug-ins."""
