"""`Model`, its statements, one evaluation, and the checks that every routine makes."""
