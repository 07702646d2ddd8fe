"""Results, drawn for people: on a terminal, as HTML and as CSV."""
