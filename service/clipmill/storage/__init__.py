"""From a URL to its bytes, under the operator's rules. The worker fetches remote files; decoders open local ones."""
