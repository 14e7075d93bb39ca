"""Signs in to an OAuth service, and keeps its tokens fresh for the proxy."""
