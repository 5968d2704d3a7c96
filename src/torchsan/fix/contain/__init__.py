"""Keeps a trial's writes away from the user's files, by means of the operating system. None of it imports torch."""
