"""What to test and what came of it. Nothing here touches the network or starts a process."""
