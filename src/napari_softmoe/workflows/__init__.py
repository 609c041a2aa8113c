"""One function per command. The command line, Python and the Study widget all call these."""
