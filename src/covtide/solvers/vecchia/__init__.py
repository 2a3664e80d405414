"""Ordering variables from coarse to fine, finding their nearest earlier neighbours, and regressing on those."""
