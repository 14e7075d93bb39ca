"""A small shop with a blog, to try evals on. Run it with `python -m calltape.demo.shop`."""
