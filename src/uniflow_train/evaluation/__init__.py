"""Scoring models on stores."""
