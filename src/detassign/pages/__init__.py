"""What the self-contained HTML pages share: their frame, and the look of their plots."""
