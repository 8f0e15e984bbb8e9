"""Variable elimination (Dechter, 1999): exact at low treewidth, however loose the relaxation."""
