"""Face forgery detection: frame sampling, face scoring, calibration, decision and saliency."""
