"""The limits of the reader and the writer, as docs/formats.md states them."""

MAX_RANK = 32
MAX_TENSOR_BYTES = 2**40
MAX_NESTING = 64  # of subgraphs that call one another
MAX_TABLES = 2**22  # tensors, operators, buffers and their parts, in one file
MAX_VECTOR_LENGTH = 2**22  # of any list but a tensor's data and sparse indices
MAX_FLATBUFFER_BYTES = 2**31 - 1
