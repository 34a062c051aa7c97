"""NumPy kernels. Each gives its result and, for each input, a function from the result's gradient to that input's."""
