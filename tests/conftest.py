import signal

import pytest

pytest.register_assert_rewrite("tests.lab.rig", "tests.lab.surroundings")

# A shell starts background jobs with SIGINT ignored, and the programs that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
