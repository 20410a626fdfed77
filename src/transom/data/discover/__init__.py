"""What lies in a folder: the survey of its files, the readers' claims to them, and which belong together."""
