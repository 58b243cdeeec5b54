"""Attention over a paged or ragged cache: grouped-query and MLA, decode and prefill."""
