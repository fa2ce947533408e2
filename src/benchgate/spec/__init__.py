"""Field types and the sections that specs share. Reading a spec looks at that one file only."""
