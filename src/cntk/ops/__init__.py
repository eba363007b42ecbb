"""The ops from which graphs are built, a file per family."""

from cntk.ops import sequence as sequence
from cntk.ops._activations import *
from cntk.ops._arithmetic import *
from cntk.ops._convolution import *
from cntk.ops._dynamic import *
from cntk.ops._elementary import *
from cntk.ops._indexing import *
from cntk.ops._leaves import *
from cntk.ops._logic import *
from cntk.ops._reductions import *
from cntk.ops._sampling import *
from cntk.ops._shaping import *
from cntk.ops._shaping import _index as _index
from cntk.ops._spatial import *
from cntk.ops._structure import *
from cntk.ops.functions import *
