"""Networks: file dialects, one graph, one compiler and one executor."""
