"""A video's timeline, the sources that its frames come from, and how they become pictures."""
