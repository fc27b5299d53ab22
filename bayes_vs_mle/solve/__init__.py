"""Mode search, checks of the optimum, intervals and sampling."""
