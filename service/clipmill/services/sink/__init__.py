"""Write every result exactly once into Parquet files, in a folder or a store."""
