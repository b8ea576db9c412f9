"""A causal language model as the policy."""
