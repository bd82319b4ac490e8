"""The unattended run: ingest, train, check, promote, report. And the versions that it leaves."""
