"""What a run or a plan sends: the experts that tokens choose, and where the experts lie."""
