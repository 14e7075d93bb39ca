"""A small hotel service to try calltape on. Run it with `python -m calltape.demo.hotel`."""
