"""Work on whole sets of clips: manifests, submitting, progress, reconciling, export, reports and scores."""
