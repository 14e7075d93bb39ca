"""Reviews a tool catalogue, and a configuration against it, without calling any tool."""
