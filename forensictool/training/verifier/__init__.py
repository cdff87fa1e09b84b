"""Fitting the verifier of `trace` on generated copies and hard negatives."""
