"""Records (an Arrow table of text, under sacct's field names) become job table rows.

Every format but SWF is first read into records, so each rule about Slurm's values stands once.
"""
