"""`python -m benchmarks`. Its `device` command must start without TensorFlow."""

import sys
from pathlib import Path

if sys.argv[1:2] == ["device"]:
    sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))  # For the reference equations.
    from benchmarks import device

    device.main(sys.argv[2:])
else:
    from benchmarks import comparing

    comparing.main(sys.argv[1:])
