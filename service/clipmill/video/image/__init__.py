"""What is done with a decoded frame: transform it, and measure it."""
