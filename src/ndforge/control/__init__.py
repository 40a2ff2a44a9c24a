"""The steps that change a running cluster. They meet the world only through a few ports."""
