"""The default method's fit against plain ALS's under the same limit on sweeps, as medians over seeds."""

from harness import Bench, list_of, options

FLIGHTS5 = ["tailnum", "dest", "hour", "month", "day"]


def main() -> None:
    parser = options(__doc__, ["fit"])
    tensors = ["flights3", "flights4", "flights5", "trigrams", "docwords"]
    parser.add_argument("--tensors", type=list_of(str), default=tensors)
    parser.add_argument("--rank", type=int, default=25)
    parser.add_argument("--seeds", type=list_of(int), default=[0, 1, 2, 3, 4])
    parser.add_argument("--sweeps", type=int, default=50)
    args = parser.parse_args()
    bench, cores = Bench("quality", args), max(args.cores)
    for name in args.tensors:
        job = {"path": args.data / f"{name}.tns"}
        if name == "flights5":
            job = {"path": args.data / "flights.csv", "modes": FLIGHTS5}
        if run := bench.dtn(
            "ours.quality", cores, rank=args.rank, seeds=args.seeds, sweeps=args.sweeps, **job
        ):
            auto, als = run["auto"], run["als"]
            notes = f"{auto['fit'] / als['fit']:.1%}; zero rows {auto['zero_rows']} and {als['zero_rows']}"
            bench.row(
                f"fit: {name}, rank {args.rank}", cores, auto["fit"], "`als`", als["fit"], notes, unit=""
            )


if __name__ == "__main__":
    main()
