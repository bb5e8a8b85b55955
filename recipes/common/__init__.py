"""What several recipes share. Nothing here is a command."""
