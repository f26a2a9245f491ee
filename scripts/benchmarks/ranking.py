"""The softmax loss beside specialised rankers. Accuracies are medians over the seeds.

ratings   MovieLens, against implicit's ALS; and the time to its recall
months    the same with the month as a third mode, against dtn without it
tags      Last.fm, against popularity and BPR; put HetRec 2011's user_taggedartists.dat in the data folder
umls      link prediction, against PyKEEN's ComplEx; and the time to its MRR
kinships  the same
words     neighbours of words from trigrams, against PPMI and SVD
pairs     the same from the matrix of words and their neighbours that PPMI gets
growth    a sweep with a million labels, against one with a tenth of the labels and entries

make_tensors.py builds ratings, umls, kinships, trigrams and wordpairs. The peers' Python needs implicit and
pykeen. dtn runs with its defaults, except in a race, where both sides get a setting found beforehand.
"""

from functools import partial
from statistics import median

from harness import Bench, Result, list_of, options


def _seeds(bench: Bench, run, function: str, cores: int, **arguments) -> list[Result]:
    runs = [run(function, cores, data=bench.args.data, seed=seed, **arguments) for seed in bench.args.seeds]
    return list(filter(None, runs))


def _ours(bench: Bench, cores: int, name: str, **options) -> list[Result]:
    return _seeds(bench, bench.dtn, "ranking_ours.default", cores, name=name, **options)


def _compare(
    bench: Bench, case: str, cores: int, metric: str, ours: list, against: str, theirs: list
) -> None:
    figures = [median(run[metric] for run in runs) if runs else None for runs in (ours, theirs)]
    notes = "dtn: " + ", ".join(f"{run[metric]:.4f}" for run in ours)
    bench.row(f"{case}: {metric}", cores, figures[0], against, figures[1], notes, unit="")


def _race(
    bench: Bench, cores: int, name: str, metric: str, ours: list, against: str, theirs: list, rank: int
) -> None:
    for seed, own, rival in zip(bench.args.seeds, ours, theirs, strict=False):
        level = rival.get("level", rival[metric])
        problem = {"name": name, "data": bench.args.data, "seed": seed, "rank": rank, "ridge": own["ridge"]}
        if found := bench.dtn("ranking_ours.time_to", cores, metric=metric, level=level, **problem):
            (wall, cpu), (its_wall, its_cpu) = found["seconds"], rival["seconds"]
            notes = f"{found['sweeps']} sweeps; CPU {cpu:.3f} s against {its_cpu:.3f} s; "
            notes += f"dtn's defaults take {own['seconds'][0]:.2f} s, CPU {own['seconds'][1]:.2f} s"
            case = f"{name}, seed {seed}: time to {metric} {level:.3f}"
            bench.row(case, cores, wall, against, its_wall, notes)


def ratings(bench: Bench, cores: int) -> None:
    ours = _ours(bench, cores, "ratings", rank=32)
    theirs = _seeds(bench, bench.peer, "ranking_rivals.implicit_als", cores, rank=32)
    for metric in ("recall", "ndcg"):
        _compare(bench, "ratings", cores, metric, ours, "popularity", [run["baseline"] for run in ours])
        _compare(bench, "ratings", cores, metric, ours, "implicit", theirs)
    _race(bench, cores, "ratings", "recall", ours, "implicit", theirs, rank=32)


def months(bench: Bench, cores: int) -> None:
    ours, without = (_ours(bench, cores, name, rank=32) for name in ("months", "ratings"))
    for metric in ("recall", "ndcg"):
        _compare(bench, "ratings by month", cores, metric, ours, "dtn without the month", without)


def tags(bench: Bench, cores: int) -> None:
    ours = _ours(bench, cores, "tags", rank=64, model="pitf")
    popular = _seeds(bench, bench.dtn, "ranking_rivals.popular_tags", cores)
    _compare(bench, "tags", cores, "f1", ours, "the user's and the artist's popular tags", popular)
    _compare(
        bench,
        "tags",
        cores,
        "f1",
        ours,
        "BPR",
        _seeds(bench, bench.dtn, "ranking_rivals.bpr_pitf", cores, rank=64),
    )


def graph(name: str, bench: Bench, cores: int) -> None:
    """PyKEEN is slow, so it runs with the first seed only."""
    ours, problem = (
        _ours(bench, cores, name, rank=200),
        {"data": bench.args.data, "seed": bench.args.seeds[0]},
    )
    theirs = list(
        filter(None, [bench.peer("ranking_rivals.pykeen_complex", cores, name=name, rank=200, **problem)])
    )
    _compare(bench, name, cores, "mrr", ours, "PyKEEN", theirs)
    _race(bench, cores, name, "mrr", ours, "PyKEEN", theirs, rank=200)


def _words(case: str, bench: Bench, cores: int, **options) -> None:
    ours = _seeds(bench, bench.dtn, "ranking_ours.words", cores, rank=50, **options)
    theirs = list(filter(None, [bench.dtn("ranking_rivals.ppmi_svd", cores, data=bench.args.data, rank=50)]))
    for metric in ("wordsim353", "simlex999"):
        _compare(bench, case, cores, metric, ours, "PPMI and SVD", theirs)


def growth(bench: Bench, cores: int) -> None:
    few, many = (
        bench.dtn("ranking_ours.growth", cores, labels=labels, entries=5 * labels, sweeps=4, rank=32)
        for labels in (10**5, 10**6)
    )
    for key, unit in (("sweep", "s"), ("peak_memory", "MB")) if few and many else ():
        case = f"{key.replace('_', ' ')}: a million labels"
        bench.row(case, cores, many[key], "ten times dtn on a tenth", 10 * few[key], unit=unit)


def main() -> None:
    rows = {row.__name__: row for row in (ratings, months, tags, growth)}
    rows |= {name: partial(graph, name) for name in ("umls", "kinships")}
    rows["words"] = partial(_words, "trigrams")
    rows["pairs"] = partial(_words, "pairs of words", as_pairs=True)
    parser = options(__doc__, list(rows))
    parser.add_argument("--seeds", type=list_of(int), default=[0, 1, 2])
    args = parser.parse_args()
    bench = Bench("ranking", args)
    for row in args.rows:
        for cores in args.cores:
            rows[row](bench, cores)


if __name__ == "__main__":
    main()
