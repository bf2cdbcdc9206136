"""The log-linear regression, on arrays alone. Its files are best read in this order.

features       φ and ψ for one column
design         ψ for all parents, with their interactions
model          the fitted regression: its logits, its draws and its errors
likelihood     the log-likelihood, with its gradient and its curvature
lbfgs          the climb to a mode
fit            the posterior mode for a given design, and the scales of the prior
bayes_factors  the test by which anything enters a design
interactions   finding rules among the parents
single_index   finding a curve along one sum of them
exceptions     finding the cells of one parent against the child that need a weight of their own
score_test     weighing further parents without fitting them
screen         looking for the parents that a score test cannot see
selection      choosing the parents
regress        all of these steps, from rows to a model
updating       adding rows to a model
"""
