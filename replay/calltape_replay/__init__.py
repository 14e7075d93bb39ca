"""Makes traffic: playback, scenarios, drivers, evals and the browser."""
