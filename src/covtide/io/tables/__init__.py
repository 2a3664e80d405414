"""Reading text files, workbooks and Parquet."""
