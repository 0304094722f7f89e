"""Plan how to serve a model: measure its calls, simulate the settings, and run the best one."""
