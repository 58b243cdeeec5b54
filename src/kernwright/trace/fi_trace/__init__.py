"""Importing the definitions that FlashInfer's `fi_trace` dumps. Their code is never run."""
