"""What a model says: recommendations, anomalies, diagnostics, plots and the report."""
