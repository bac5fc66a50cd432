"""dal beside cause-specific Cox models and SurvivalBoost, on outcomes with a competing event."""
