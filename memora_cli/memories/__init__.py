"""Writing, finding, changing, erasing and enriching memories; projects and backups."""
