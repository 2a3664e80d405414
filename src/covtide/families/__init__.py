"""One regulariser a file: moments in, estimates out."""
