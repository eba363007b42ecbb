"""Another name for `cntk.train.distributed`."""

import sys

from cntk.train import distributed

sys.modules[__name__] = distributed
