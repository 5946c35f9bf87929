"""Makes a traced graph functional, and reduces it to the ops that have rules."""
