"""The NumPyro model function of any network, and its compiled `sample` and `log_prob`."""
