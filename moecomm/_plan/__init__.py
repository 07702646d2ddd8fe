"""What a layer would need and take, worked out without starting ranks."""
