"""Dispatch and combine: everything about them but the signalling, which is a protocol's."""
