"""The run directory: Parquet segments, the state database, migrations and retention. No model mathematics."""
