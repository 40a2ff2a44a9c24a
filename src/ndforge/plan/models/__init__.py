"""Models: from a Hugging Face config, a preset or raw numbers."""
