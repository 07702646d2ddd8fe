"""What every protocol is built from: the spec, slots, wire formats, windows and the sum."""
