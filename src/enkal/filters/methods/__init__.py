"""The filters, each a pure prediction step and update step."""
