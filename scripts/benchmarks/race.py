"""Time to the same loss: dtn against the best of several peers.

The first peer runs the problem's sweeps, and its loss is the target, with a slack of 1% of the
error or of the fit, whichever is smaller. Each contestant is then timed on one whole call with
the fewest sweeps that reach the target.
"""

from collections.abc import Sequence

from harness import Bench, Result, figure

# A title, a function in the contestants folder and its settings.
Peer = tuple[str, str, Result]

PYTTB_CP: Peer = ("pyttb cp_als", "toolboxes.pyttb_cp", {})
TENSORLY_SVDS = ("randomized_svd", "truncated_svd")  # Its third forms the larger Gram matrix.
EXACT_PEERS: dict[str, list[Peer]] = {
    "cp": [
        PYTTB_CP,
        ("TensorLy parafac", "toolboxes.tensorly_cp", {}),
        ("TensorLy parafac, line search", "toolboxes.tensorly_cp", {"linesearch": True}),
    ],
    "tucker": [
        ("pyttb tucker_als", "toolboxes.pyttb_tucker", {}),
        ("TensorLy tucker", "toolboxes.tensorly_tucker", {"svd": "symeig_svd", "init": "random"}),
    ],
    "tt": [
        (f"TensorLy tensor_train, {svd}", "toolboxes.tensorly_train", {"svd": svd}) for svd in TENSORLY_SVDS
    ],
    "tr": [("TensorLy tensor_ring_als", "toolboxes.tensorly_ring", {})],
}
PATIENCE = 10  # dtn gives up at this many times the best peer's time.


def race(
    bench: Bench,
    case: str,
    cores: int,
    problem: Result,
    peers: Sequence[Peer],
    settings: Sequence[Result] = ({},),
    slack: float = 0.01,
) -> None:
    """Print a row for each of dtn's `settings`. `problem` has path, rank, model and sweeps."""
    target, best, winner = None, {}, "-"
    for title, function, setting in peers:
        entry = {"fitter": function, "problem": problem, "setting": setting, "slack": slack}
        run = bench.peer("search.fewest_sweeps", cores, target=target, limit=best.get("seconds"), **entry)
        target = run.get("target", target)
        if run.get("reached") and run["seconds"] < best.get("seconds", float("inf")):
            best, winner = run, title
    for setting in settings:
        entry = {"fitter": "ours.fitter", "problem": problem, "setting": setting, "slack": slack}
        limit = max(1, PATIENCE * best["seconds"]) if best else None
        ours = bench.dtn("search.fewest_sweeps", cores, target=target, limit=limit, **entry)
        notes = "; ".join(describe(*run) for run in (("dtn", ours), ("peer", best)) if run[1])
        seconds = ours["seconds"] if ours.get("reached") else None
        name = f"{case}, `{setting.get('method', 'auto')}`"
        bench.row(name, cores, seconds, winner, best.get("seconds"), notes)


def describe(name: str, run: Result) -> str:
    text = f"{name}: loss {run['loss']:.5g}, {run['sweeps']} sweeps, {figure(run['peak_memory'], 'MB')}"
    return text if run["reached"] else f"{text}, SHORT of the target after {figure(run['seconds'], 's')}"
