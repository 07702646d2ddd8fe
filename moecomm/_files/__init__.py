"""The files that users bring and take away: models, inputs and outputs."""
