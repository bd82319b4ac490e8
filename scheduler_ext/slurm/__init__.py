"""The live plugin's one boundary to Slurm. Nothing here loads a numerical library at import."""
