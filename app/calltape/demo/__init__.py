"""Small services to try calltape on."""
