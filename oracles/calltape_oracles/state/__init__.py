"""What a service really did, read where the agent cannot see."""
