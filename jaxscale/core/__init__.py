"""What everything else stands on. Importing this package imports nothing."""
