"""The limits of a search."""

MAX_DIMENSIONS = 100_000
MAX_OBJECTIVES = 8
MAX_SIZE = 2**24
#: Individuals times dimensions.
MAX_GENES = 2**30
MAX_BOUND = 1e30
#: The generator's counter has 32 bits for the generation.
MAX_GENERATION = 2**32 - 1
MAX_GENERATIONS_A_CALL = 100_000
#: CMA-ES decomposes a matrix of this order.
MAX_CMA_DIMENSIONS = 1_000
MAX_CMA_SIZE = 2**20
#: NSGA-II ranks two objectives in n log n steps, and more in up to n².
MAX_PARETO_SIZE = 2**20
MAX_PARETO_SIZE_BEYOND_TWO = 2**15

MAX_EXPRESSION_CHARACTERS = 10_000
MAX_EXPRESSION_DEPTH = 64
#: Of all objectives together, with a repeated part counted once.
MAX_OPERATIONS = 2_000
MAX_REDUCTIONS = 128
CACHED_EXPRESSIONS = 64
