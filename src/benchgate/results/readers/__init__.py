"""Read results that other harnesses wrote. `formats.py` has the table of readers."""
