"""Whole frames to a score and an outcome: is the video generated?"""
