"""The resources that assets use: local models, endpoints and the store."""
