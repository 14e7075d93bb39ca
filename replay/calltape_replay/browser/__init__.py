"""Web pages as services, and a host for MCP Apps. Playwright is imported only when a browser starts."""
