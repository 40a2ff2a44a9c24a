"""`ndforge plan`: one thin command over each function of `ndforge.plan`."""
