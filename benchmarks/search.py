"""Search timings beside bm25s in the same run.

The texts are synthetic, with word frequencies that follow Zipf's law as real ones do. No query is asked twice.
"""

import random
import statistics
import string
import tempfile
from functools import partial
from itertools import accumulate
from pathlib import Path

import bm25s
import Stemmer
from common import QUICK, print_heading, print_machine, print_row, rounded, timed

from worktop import Engine
from worktop.knowledge import Knowledge
from worktop.retrieval.recall_index import Recall
from worktop.search.ranker import Ranker
from worktop.stores.sqlite.connection import Database
from worktop.stores.sqlite.index import SQLiteIndex

RANDOM = random.Random(0)
VOCABULARY = ["".join(RANDOM.choices(string.ascii_lowercase, k=RANDOM.randint(4, 9))) for _ in range(40_000)]
# The fifty commonest words of a language are stop words, which neither side indexes.
FREQUENCIES = list(accumulate(1 / (rank + 50) for rank in range(len(VOCABULARY))))
STEMMER = Stemmer.Stemmer("english")


def text(words):
    return " ".join(RANDOM.choices(VOCABULARY, cum_weights=FREQUENCIES, k=words))


def peer(texts):
    def tokens(given):
        return bm25s.tokenize(given, stemmer=STEMMER, return_ids=False, show_progress=False)

    index = bm25s.BM25()
    index.index(tokens(texts), show_progress=False)
    return lambda query: index.retrieve(tokens([query]), k=8, show_progress=False)


def medians(ours, texts):
    theirs = peer(texts)
    queries = [" ".join(RANDOM.sample(RANDOM.choice(texts).split(), 6)) for _ in range(200)]
    return [statistics.median(timed(partial(search, query)) for query in queries) for search in (ours, theirs)]


def knowledge(passages):
    texts = [text(150) for _ in range(passages)]
    with tempfile.TemporaryDirectory() as folder:
        database = Database(Path(folder, "w.db"))
        index = SQLiteIndex(database)
        library = Knowledge(index, Ranker(index))
        for first in range(0, passages, 100):
            library.add(str(first), "\n".join(f"# Part\n{body}" for body in texts[first : first + 100]))
        assert index.totals().passages == passages
        result = medians(library.search, texts)
        database.close()
    return result


def recaller(texts):
    recall, keys = Recall(Ranker(), "session"), list(range(len(texts)))
    recall.add(dict(enumerate(texts)))
    return lambda query: recall.search(query, keys)


def first_recall(texts):
    """Everything that a worker does on meeting the session, up to its first answer."""
    return [
        statistics.median(timed(lambda make=make: make(texts)(text(6))) for _ in range(3)) for make in (recaller, peer)
    ]


def tools():
    catalogue = [
        (f"{text(1)}_{number}", text(15), {"properties": {text(1): {"description": text(8)} for _ in range(6)}})
        for number in range(1_400)
    ]
    engine = Engine(window=1_000_000, store="memory://", max_tools=8)
    offered = [{"name": name, "description": about, "input_schema": schema} for name, about, schema in catalogue]

    def choose(query):
        request = {"model": "gpt-4o", "messages": [{"role": "user", "content": query}], "tools": offered}
        return engine.fit(request, api="anthropic")

    return medians(choose, [f"{n} {d} {s}" for n, d, s in catalogue])


def main():
    print_machine()
    history, passages = [text(25) for _ in range(10_000)], 20_000 if QUICK else 100_000
    cases = [
        ("Recall from 10,000 messages", 5, lambda: medians(recaller(history), history)),
        ("The same on a worker new to the session, indexing included", 100, lambda: first_recall(history)),
        ("Choosing among 1,400 known tools, as a whole `fit`", 5, tools),
        (f"Searching {passages:,} passages in a SQLite file", 10, lambda: knowledge(passages)),
    ]
    print_heading("Search", ("Measure", "worktop", "bm25s", "Target"))
    for name, target, measure in cases:
        ours, theirs = measure()
        verdict = f"at most {target}: {'met' if ours <= target else 'MISSED'}"
        print_row(name, f"{rounded(ours)} ms", f"{rounded(theirs)} ms", verdict)


if __name__ == "__main__":
    main()
