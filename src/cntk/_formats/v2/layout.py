"""The keys, versions and limits on which the reader and the writer of v2 models agree."""

GRAPH_VERSION = 3
OP_VERSION = 24
VARIABLE_VERSION = 1
MAX_BLOCK_DEPTH = 64

OUTPUT_MARK = "_Output_"
USER_FUNCTION = "UserDefinedFunction"
BLOCK_BODY = "block_function_composite"
BLOCK_OP_NAME = "block_function_op_name"
BLOCK_FORMALS = "block_function_composite_arguments_map_keys"
BLOCK_ACTUALS = "block_function_composite_arguments_map_values"
