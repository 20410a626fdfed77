"""The HTTP server and its page. The package is not called `serve`, which would hide the function `transom.serve`."""
