"""Reading files into memories, keeping the two in step, and the team's folder."""
