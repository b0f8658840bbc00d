"""What an operation does to given shapes: as data, as text and as a picture."""
