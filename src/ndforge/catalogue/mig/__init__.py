"""MIG: the GPUs that can be partitioned, their profiles, and what AKS offers."""
