"""The one reader of the files that people write: configurations, scenarios, datasets and profiles."""
