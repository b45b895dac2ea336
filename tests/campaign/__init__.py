"""Seeded campaigns that drive the real command, and check the world after every step."""
