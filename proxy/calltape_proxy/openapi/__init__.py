"""OpenAPI 3.0 and 3.1 descriptions: names for an API's requests, checks on them, and its operations as tools."""
