"""The messages that cross the wire: a job goes in, and a result or a failure comes out."""
