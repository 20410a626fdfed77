"""The runs behind docs/figures.md. Start each from the checkout, as `python -m benchmarks.NAME`."""
