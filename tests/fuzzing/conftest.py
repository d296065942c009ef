from hypothesis import HealthCheck, settings

# The same examples on every run. A failure prints its example and a line that repeats it.
settings.register_profile(
    "svir",
    derandomize=True,
    deadline=None,
    print_blob=True,
    max_examples=150,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("svir")
