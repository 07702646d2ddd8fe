"""DeepEP's `Buffer`, which translates arguments and layouts, and refuses what a GPU would."""
