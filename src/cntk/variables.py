"""The kinds of variable."""

from cntk._base.options import Record as Record
from cntk._graph.variables import Constant as Constant
from cntk._graph.variables import Parameter as Parameter
from cntk._graph.variables import Variable as Variable

VariableMixin = Variable
