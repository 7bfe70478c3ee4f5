"""IR to text. The backends know no calculus."""
