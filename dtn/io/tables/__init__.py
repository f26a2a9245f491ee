"""From tables (CSV, Parquet, data frames) to tensors, and from answers to tables."""
