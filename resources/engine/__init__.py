"""The inference and training engine. This file imports nothing, so `calls` loads without torch."""
