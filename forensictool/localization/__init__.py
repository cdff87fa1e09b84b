"""Localization of the differences between an aligned suspect and its original."""
