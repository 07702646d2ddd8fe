"""Users' files and code: reading them, replacing them whole, and ending without leaving any."""
