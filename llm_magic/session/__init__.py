"""Settings, prompts, prices, budget, replay and the one call path."""
