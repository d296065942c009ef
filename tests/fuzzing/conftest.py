from hypothesis import HealthCheck, settings

from .effort import share_of

# The same examples on every run. A failure prints its example and a line that repeats it.
settings.register_profile(
    "svir",
    derandomize=True,
    deadline=None,
    print_blob=True,
    max_examples=share_of(150),
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("svir")
