"""The state of a trace, and the values that stand in for arrays and numbers during one."""
