"""What is in a file and where: metadata only, as plain data that pickles."""
