"""The backend of `attach`: processes that a client started, joined by mapped files and a lock."""
