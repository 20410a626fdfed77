"""The pages in a browser, and their servers."""
