"""The rules, shared by the hook and the service, for when a change to a job would do harm."""
