"""`python -m benchmarks`. Its `device` command must start without TensorFlow."""

import sys

if sys.argv[1:2] == ["device"]:
    from benchmarks import device

    device.main(sys.argv[2:])
else:
    from benchmarks import comparing

    comparing.main(sys.argv[1:])
