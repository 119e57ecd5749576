"""Reading and writing of tables. `infer` decides how to read a source; the other modules guess nothing."""
