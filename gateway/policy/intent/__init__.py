"""What the owner asked for, and where a call's values came from. Its vocabulary is data, beside the code."""
