"""The experimental design: the sample sheet's roles, and the linear model of each gene."""
