"""Scripts that run inside the image under test, on Python as old as 3.6."""
