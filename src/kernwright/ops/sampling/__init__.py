"""Top-k and top-p sampling."""
