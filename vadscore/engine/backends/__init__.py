"""Runtimes, which execute named graphs on arrays and do not depend on the kind of model."""
