"""The rank-compression study: every analysis of the paper, from stored answer distributions."""
