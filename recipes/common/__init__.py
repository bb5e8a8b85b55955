"""What several recipes share. Nothing here is a command.

A recipe imports it before Keras, and so gets the command line's settings.
"""

import sys
from pathlib import Path

from keras_capsules_cli.process import set_environment

# These convolve lone images or volumes, which a forced oneDNN can make far slower.
set_environment(force_onednn=Path(sys.argv[0]).stem not in ("faithfulness", "hippocampus"))
