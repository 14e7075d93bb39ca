"""The files in which agent clients list their servers, and how `wrap` and `unwrap` edit them."""
