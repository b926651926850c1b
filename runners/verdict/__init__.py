"""From how a check ended, and what it recorded, to its status."""
