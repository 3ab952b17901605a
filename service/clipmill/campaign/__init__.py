"""A campaign from outside the workers: submit it, follow it, prove it complete and export it."""
