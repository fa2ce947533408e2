"""Results as HTML, Markdown, terminal output and charts."""
