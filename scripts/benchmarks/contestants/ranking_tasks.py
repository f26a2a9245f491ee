"""The splits of the ranking benchmark, and a plain scorer for the rivals. The last mode is the ranked one."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import spearmanr

VOCABULARY = 10_000
CORE = 10  # the fewest posts of a user, an artist or a tag


@dataclass
class Task:
    """Arrays of coordinates. `seen` is left out of the rankings, except for the `hits` themselves."""

    shape: list[int]
    train: np.ndarray
    values: np.ndarray
    hits: np.ndarray
    seen: np.ndarray
    top: int = 10


def clocks() -> np.ndarray:
    """The seconds on the wall clock and on the CPU's."""
    return np.array([time.perf_counter(), time.process_time()])


def _coded(table: pd.DataFrame) -> tuple[np.ndarray, list[int]]:
    codes, labels = zip(*(pd.factorize(table[column], sort=True) for column in table), strict=True)
    return np.stack(codes, axis=1), list(map(len, labels))


def ratings(data: Path, seed: int, validation: bool, modes: tuple[str, ...] = ("userId", "movieId")) -> Task:
    """A fifth of the ratings is held out, and those of 4 or more are the hits."""
    table = pd.read_csv(data / "ratings.csv")
    (coords, shape), stars = _coded(table[list(modes)]), table.rating.to_numpy()
    draws = np.random.default_rng(seed).random(len(table))
    train, held = (
        (draws >= 0.3, (draws >= 0.2) & (draws < 0.3)) if validation else (draws >= 0.2, draws < 0.2)
    )
    return Task(shape, coords[train], stars[train], coords[held & (stars >= 4)][:, [0, -1]], coords[train])


def months(data: Path, seed: int, validation: bool) -> Task:
    """The same split and hits, but the training data also has the month."""
    return ratings(data, seed, validation, ("userId", "month", "movieId"))


def tags(data: Path, seed: int, validation: bool) -> Task:
    """One post of each user is held out. A post is the tags that a user gave to an artist."""
    table = pd.read_csv(data / "user_taggedartists.dat", sep="\t", usecols=["userID", "artistID", "tagID"])
    while True:
        posts = table.drop_duplicates(["userID", "artistID"])
        counts = [
            table[name].map((table if name == "tagID" else posts)[name].value_counts()) for name in table
        ]
        if (kept := np.min(counts, axis=0) >= CORE).all():
            break
        table = table[kept]
    coords, shape = _coded(table)
    posts, of_entry = np.unique(coords[:, :2], axis=0, return_inverse=True)
    shuffled = pd.Series(posts[:, 0]).sample(frac=1, random_state=seed)
    turn = shuffled.groupby(shuffled).cumcount().sort_index().to_numpy()[of_entry]
    train = coords[turn > validation]
    return Task(shape, train, np.ones(len(train)), coords[turn == validation], train, top=5)


def _graph(folder: Path, validation: bool) -> Task:
    parts = [pd.read_csv(folder / f"{name}.csv") for name in ("train", "valid", "test")]
    coords, shape = _coded(pd.concat(parts))
    train, valid, test = np.split(coords, np.cumsum([len(part) for part in parts[:2]]))
    return Task(shape, train, np.ones(len(train)), valid if validation else test, coords)


def umls(data: Path, seed: int, validation: bool) -> Task:
    return _graph(data / "umls", validation)


def kinships(data: Path, seed: int, validation: bool) -> Task:
    return _graph(data / "kinships", validation)


def task(name: str, data: str, seed: int, validation: bool = False) -> Task:
    makers = {maker.__name__: maker for maker in (ratings, months, tags, umls, kinships)}
    return makers[name](Path(data), seed, validation)


def with_f1(figures: dict) -> dict:
    recall, precision = figures["recall"], figures["precision"]
    return figures | {"f1": 2 * recall * precision / (recall + precision)}


def figures(task: Task, scores_of: Callable[[np.ndarray], np.ndarray]) -> dict:
    """`scores_of` takes the queries' coordinates, and gives a row of scores for each."""
    queries, rows = np.unique(task.hits[:, :-1], axis=0, return_inverse=True)
    scores = np.array(scores_of(queries), float)
    wanted, skipped = np.zeros((2, *scores.shape), bool)
    wanted[rows, task.hits[:, -1]] = True
    places = pd.MultiIndex.from_arrays(queries.T).get_indexer(pd.MultiIndex.from_arrays(task.seen[:, :-1].T))
    skipped[places[places >= 0], task.seen[places >= 0, -1]] = True
    order = np.argsort(np.where(skipped & ~wanted, np.inf, -scores), axis=1, kind="stable")
    found, sizes = np.take_along_axis(wanted, order, axis=1), wanted.sum(axis=1)
    first, gains = found[:, : task.top], 1 / np.log2(2 + np.arange(task.top))
    return with_f1(
        {
            "recall": np.mean(first.sum(axis=1) / sizes),
            "precision": first.mean(),
            "ndcg": np.mean(first @ gains / np.cumsum(gains)[np.minimum(sizes, task.top) - 1]),
            "mrr": np.mean(1 / (1 + np.cumsum(~found, axis=1)[found])),
        }
    )


def trigrams(data: str) -> tuple[np.ndarray, np.ndarray, pd.Index]:
    """The coordinates and log(1 + count) of the trigrams of the commonest words, and those words."""
    table = pd.read_csv(Path(data, "trigrams.tns"), sep=" ", header=None).to_numpy()
    coords, values = table[:, :3].astype(int) - 1, table[:, 3]
    words = pd.Index(Path(data, "trigrams.mode2.map").read_text().splitlines())
    common = np.sort(np.argsort(-np.bincount(coords[:, 1], np.expm1(values)), kind="stable")[:VOCABULARY])
    coords = pd.Index(common).get_indexer(coords.ravel()).reshape(-1, 3)
    kept = (coords >= 0).all(axis=1)
    return coords[kept], values[kept], words[common]


def pairs(coords: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each trigram's middle word twice, with its left and its right neighbour, which are numbered apart."""
    return np.tile(coords[:, 1], 2), np.concatenate([coords[:, 0], coords[:, 2] + VOCABULARY])


def agreement(data: str, words: pd.Index, similarity: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> dict:
    """Spearman's correlation with people's scores, over the pairs of known words."""
    found = {}
    for name in ("wordsim353", "simlex999"):
        pairs = pd.read_csv(Path(data, "wordpairs", f"{name}.csv"), keep_default_na=False)
        a, b = (words.get_indexer(pairs[side].str.lower()) for side in ("first", "second"))
        known = (a >= 0) & (b >= 0)
        found[name] = spearmanr(similarity(a[known], b[known]), pairs.score[known]).statistic
    return found
