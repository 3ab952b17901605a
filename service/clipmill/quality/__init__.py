"""How good the labels are: the report, and scores against references."""
