# From a learner, so that a second one in its namespace notices. Internal.

string learner             # Unique to one run.
float64 running_s
