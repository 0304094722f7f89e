"""One module for each upload format, which recognises it and lists what it holds."""
