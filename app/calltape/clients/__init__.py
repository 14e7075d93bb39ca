"""Setting up: how `wrap` and `unwrap` edit clients' files, what `init` writes, and what `doctor` looks at."""
