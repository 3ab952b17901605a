"""How often a person's caption finds its clip first: `python -m benchmarks.retrieval LABELS CAPTIONS`.

LABELS are results of the recipe `embed`. CAPTIONS is MSVD's JSON: a list of `{"id": FILE_NAME, "caption": [TEXT, …]}`.
Every caption of a labelled clip goes through the two steps of `--like`, but the model's weights are loaded only once.
"""

import json
import sys
from pathlib import Path
from unittest import mock

import numpy as np

from clipmill.engines.transformers import siglip
from clipmill.labels.reading import open_labels
from clipmill.labels.selection import NEAREST_FIRST, Selection
from clipmill.labels.similar import define_nearness, text_vector
from clipmill.settings.load import load_settings


def main(source, captions_path):
    captions = {each["id"]: each["caption"] for each in json.loads(Path(captions_path).read_text())}
    settings, load, loaded, ranks = load_settings(None, []), siglip.load_with_processor, [], []

    def load_once(*arguments):
        loaded[:] = loaded or load(*arguments)
        return loaded

    with (
        mock.patch.object(siglip, "load_with_processor", load_once),
        open_labels(source, settings, Selection()) as rows,
    ):
        embeddings, urls = rows.embeddings(), [url for (url,) in rows.scratch.query("SELECT url FROM labels")]
        for url in urls:
            for text in captions[Path(url).name]:
                table = f"nearness{len(ranks)}"
                define_nearness(embeddings, table, text_vector(text, embeddings.model, settings))
                found = f"SELECT url FROM labels JOIN {table} USING (position) ORDER BY {NEAREST_FIRST}"
                ranks.append([*rows.scratch.query(found)].index((url,)))
    first, among_five = (np.mean(np.array(ranks) < count) for count in (1, 5))
    print(f"{len(ranks)} captions of {len(urls)} clips: {first:.1%} first, {among_five:.1%} among the first five")


if __name__ == "__main__":
    main(*sys.argv[1:])
