"""The built-in protocols, each written against the public API of `ranks` alone."""
