"""Random tiny programs, and a slow model of the memory model that enumerates all their runs.

| file | job |
|---|---|
| `language` | the instructions, and the places that they name |
| `programs`, `core_programs` | seeded generators, without and with cores |
| `runner` | runs a program on `ranks` |
| `model`, `memory`, `enumeration` | the rules, in code that `ranks` does not share |
"""
