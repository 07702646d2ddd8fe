"""A model's sizes, routing rule and weights: from a preset, a config, a checkpoint or a seed."""
