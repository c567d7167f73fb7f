"""One thin file a command. Only this package prints or exits."""
