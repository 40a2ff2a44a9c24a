"""Run all-reduce tests on idle nodes, and tell which node slows them down."""
