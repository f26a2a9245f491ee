"""Run dtn's real code as P simulated processes in one interpreter, and time its critical path.

    python scripts/virtual_cluster.py source.tns --method als --processes 1,16,64 --json

Any program can be simulated, by importing this file:

    def program(group):
        x = dtn.read("source.tns", comm=group)
        mark(group)
        dtn.fit(x, rank=25, threads=1)

    reading, fitting = simulate(program, 64).phases
    print(fitting.seconds, fitting.bytes, fitting.calls)

Only the communicator is replaced. Each process is a greenlet with its own clock, which counts the CPU
time that it uses, without Numba's compiling. A collective call waits for the slowest clock and then adds
the network's time, so nothing overlaps. The processes take turns on one core: their caches are cold
after each call, but they do not compete for memory bandwidth.
"""

import argparse
import ctypes
import gc
import json
import math
import pickle
import time
from collections import defaultdict, deque
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from greenlet import getcurrent, greenlet
from mpi4py import MPI
from numba.core import event

import dtn
from dtn.parallel import threads
from dtn.parallel.group import Group

LATENCY = 2e-6  # seconds for each of a collective call's log2(P) steps
PER_MESSAGE = 0.3e-6  # seconds
BANDWIDTH = 1e9  # bytes a second, for each process
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3


class Cost(NamedTuple):
    """Of one phase. `bytes` are those received, and like `calls` they are the busiest process's."""

    seconds: float
    bytes: int
    calls: int
    network: float  # of the seconds, on the process that is charged most
    mean_compute: float
    mean_bytes: float


class Run(NamedTuple):
    """What each process returned, and the cost of each phase between the start, the marks and the end."""

    results: list
    phases: list[Cost]

    @property
    def seconds(self):
        return sum(phase.seconds for phase in self.phases)


class Request:
    """An exchange starts only when it is waited for, so it overlaps with nothing."""

    def __init__(self, wait=lambda: None, comm=None, exchange=None):
        self.Wait, self.comm, self.exchange = wait, comm, exchange

    def Test(self):
        return True

    @staticmethod
    def Waitall(requests):
        if exchanges := [request.exchange for request in requests if request.exchange]:
            requests[0].comm.exchanges(*exchanges)
        for request in requests:
            request.Wait()


class Comm:
    """One process's end of a communicator. A call that is not written here or in `Collectives` fails."""

    def __init__(self, shared, rank):
        self.shared, self.cluster = shared, shared.cluster
        self.rank, self.size = rank, len(shared.members)

    def __getattr__(self, name):
        finish = getattr(Collectives, name)
        return lambda *args: self.cluster.pause(lambda: self.shared.join(self.rank, finish, args))

    def Ibarrier(self):
        self.Barrier()
        return Request()

    def Ialltoallv(self, outgoing, incoming):
        return Request(comm=self, exchange=(outgoing, incoming))

    def Free(self):
        pass

    def _post(self, data, to):
        channel = self.shared.members[self.rank], self.shared.members[to], self.shared
        self.cluster.pause(lambda: self.cluster.post(channel, data()))

    def _collect(self, source):
        channel = self.shared.members[source], self.shared.members[self.rank], self.shared
        return self.cluster.pause(lambda: self.cluster.collect(channel))

    def Isend(self, buffer, to):
        self._post(buffer.tobytes, to)
        return Request()

    def Irecv(self, buffer, source):
        return Request(lambda: np.copyto(buffer, np.frombuffer(self._collect(source), buffer.dtype)))

    def ssend(self, item, to):
        data = pickle.dumps(item)
        self._post(lambda: data, to)
        self._collect(to)

    def recv(self, _, source):
        data = self._collect(source)
        self._post(bytes, source)  # which releases the sender
        return pickle.loads(data)

    def bcast(self, item, root):
        data = self.broadcast_bytes(pickle.dumps(item) if self.rank == root else None, root)
        return item if self.rank == root else pickle.loads(data)


class Collectives:
    """A communicator's collective calls. Each is given every member's arguments."""

    def __init__(self, cluster, members):
        self.cluster, self.members, self.waiting = cluster, members, {}

    def join(self, rank, finish, args):
        self.waiting[rank] = finish, args
        if len(self.waiting) == len(self.members):
            kinds, calls = zip(*(self.waiting.pop(rank) for rank in range(len(self.members))), strict=True)
            if len(set(kinds)) > 1:
                raise RuntimeError(f"the processes made different calls: {set(kinds)}")
            answers = finish(self, calls) or [None] * len(calls)
            self.cluster.ready.extend(zip(self.members, answers, strict=True))

    def _charge(self, received, messages=0):
        cluster, members = self.cluster, self.members
        transfer = np.max(received / cluster.bandwidth + messages * PER_MESSAGE)
        seconds = LATENCY * math.log2(len(members)) + transfer
        cluster.clocks[members] = cluster.clocks[members].max() + seconds
        cluster.network[members] += seconds
        cluster.received[members] += received
        cluster.calls[members] += 1

    def Barrier(self, calls):
        self._charge(0)

    def Allreduce(self, calls):
        how = calls[0][2]
        join = np.add if how == MPI.SUM else np.maximum if how == MPI.MAX else np.minimum
        total = calls[0][1].copy()
        for _, buffer, _ in calls[1:]:
            join(total, buffer, out=total)
        for _, buffer, _ in calls:
            buffer[...] = total
        self._charge(2 * total.nbytes)

    def Allgatherv(self, calls):
        counts = calls[0][1][1]
        parts = zip(calls, np.cumsum(counts), counts, strict=True)
        whole = np.concatenate([buffer[end - count : end] for (_, (buffer, _)), end, count in parts])
        for _, (buffer, _) in calls:
            buffer[...] = whole
        self._charge(whole.nbytes - counts)

    def Alltoall(self, calls):
        table = np.stack([sent for sent, _ in calls])
        for process, (_, result) in enumerate(calls):
            result[...] = table[:, process]
        self._charge(table[0].nbytes, len(calls))

    def Alltoallv(self, calls):
        counts = np.stack([count for (_, count), _ in calls])
        if not np.array_equal(counts.T, [count for _, (_, count) in calls]):
            raise RuntimeError("the counts that are sent differ from those that are expected")
        ends = np.cumsum(counts, axis=1)
        for to, (_, (result, _)) in enumerate(calls):
            if len(senders := np.flatnonzero(counts[:, to])):
                spans = senders.tolist(), ends[senders, to].tolist(), counts[senders, to].tolist()
                parts = [calls[p][0][0][end - n : end] for p, end, n in zip(*spans, strict=True)]
                np.concatenate(parts, out=result)
        np.fill_diagonal(counts, 0)
        self._charge(counts.sum(axis=0), (counts > 0).sum(axis=0))
        # A process that sends more than anyone receives holds the others up.
        extra = max(0, counts.sum(axis=1).max() - counts.sum(axis=0).max()) / self.cluster.bandwidth
        self.cluster.clocks[self.members] += extra
        self.cluster.network[self.members] += extra

    def exchanges(self, calls):
        """Each is charged in full, though together they make one blocking call."""
        for exchange in zip(*calls, strict=True):
            self.Alltoallv(exchange)
        self.cluster.calls[self.members] -= len(calls[0]) - 1

    def Bcast(self, calls):
        source = calls[calls[0][1]][0]
        for buffer, _ in calls:
            buffer[...] = source
        self._charge(source.nbytes)

    def broadcast_bytes(self, calls):
        data = calls[calls[0][1]][0]
        self._charge(len(data))
        return [data] * len(calls)

    def Split(self, calls):
        answers = [None] * len(calls)
        for color in {color for color, _ in calls}:
            ranks = sorted((r for r, call in enumerate(calls) if call[0] == color), key=lambda r: calls[r][1])
            shared = Collectives(self.cluster, self.members[ranks])
            for new, old in enumerate(ranks):
                answers[old] = Comm(shared, new)
        self._charge(8 * len(calls))
        return answers

    def end_phase(self, calls):
        self.cluster.end_phase()


class Cluster(event.Listener):
    """Runs one process at a time, until it needs another. It listens to Numba, to leave compiling out."""

    running = None

    def __init__(self, size, bandwidth):
        self.size, self.bandwidth, self.main = size, bandwidth, getcurrent()
        self.world = Collectives(self, np.arange(size))
        self.clocks, self.compute, self.network, self.received, self.calls = self.totals = np.zeros((5, size))
        self.ready = deque((process, None) for process in range(size))
        self.mail, self.expected, self.phases = defaultdict(deque), set(), []
        self.process, self.began, self.compiling = 0, 0.0, []

    def on_start(self, _):
        self.compiling.append(time.thread_time())

    def on_end(self, _):
        since = self.compiling.pop()
        if not self.compiling:
            self.began += time.thread_time() - since

    def pause(self, then):
        """Stop the running process's clock, and call `then`, which sees to it that the process goes on."""
        return self.main.switch(time.thread_time(), then)

    def post(self, channel, data):
        sender = channel[0]
        self.clocks[sender] += PER_MESSAGE
        self.mail[channel].append((self.clocks[sender] + LATENCY, data))
        self.ready.appendleft((sender, None))
        if channel in self.expected:
            self.expected.remove(channel)
            self.collect(channel)

    def collect(self, channel):
        if not self.mail[channel]:
            self.expected.add(channel)
            return
        receiver, (sent_at, data) = channel[1], self.mail[channel].popleft()
        seconds = PER_MESSAGE + len(data) / self.bandwidth
        self.clocks[receiver] = max(self.clocks[receiver], sent_at) + seconds
        self.network[receiver] += seconds
        self.received[receiver] += len(data)
        self.calls[receiver] += 1
        self.ready.append((receiver, data))

    def end_phase(self):
        seconds, _, network, received, calls = self.totals.max(axis=1).tolist()
        means = float(self.compute.mean()), float(self.received.mean())
        self.phases.append(Cost(seconds, int(received), int(calls), network, *means))
        self.totals[:] = 0

    def run(self, program):
        results, unfinished = [None] * self.size, set(range(self.size))

        def start(process):
            results[process] = program(Group(Comm(self.world, process) if self.size > 1 else None))
            return time.thread_time(), lambda: unfinished.remove(process)

        greenlets = [greenlet(lambda _, process=process: start(process)) for process in range(self.size)]
        while self.ready:
            self.process, answer = self.ready.popleft()
            self.began = time.thread_time()
            ended, then = greenlets[self.process].switch(answer)
            self.clocks[self.process] += ended - self.began
            self.compute[self.process] += ended - self.began
            then()
        if unfinished:
            raise RuntimeError(f"deadlock: {len(unfinished)} of {self.size} processes wait for ever")
        self.end_phase()
        return Run(results, self.phases)


def mark(group):
    """End a phase, at no cost. Every process of the simulation makes this call."""
    Comm(Cluster.running.world, group.process).end_phase()


def _keep_freed_memory(most):
    """The processes share one heap, so glibc would make one of them hand back what all have freed."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(M_MMAP_THRESHOLD, 32 << 20)  # where a real process's threshold ends up by itself
        mallopt(M_TRIM_THRESHOLD, most)


def simulate(program, processes, bandwidth=BANDWIDTH):
    """Run `program(group)` on each process. dtn takes the group wherever it takes a `comm`."""
    Cluster.running = cluster = Cluster(processes, bandwidth)
    gc.collect()
    gc.disable()  # a collection would charge one process for the objects of all
    _keep_freed_memory(-1)
    try:
        with threads.using(1), event.install_listener("numba:compiler_lock", cluster):
            return cluster.run(program)
    finally:
        gc.enable()
        _keep_freed_memory(64 << 20)


def share_of(x, group):
    """This process's part of a sparse tensor that is whole in memory, as if it had read the file."""
    share = group.share(x.nnz)
    mine = slice(share.start, share.stop)
    return dtn.SparseTensor.from_sorted([column[mine] for column in x.columns], x.values[mine], x.axes, group)


class Measured(Exception):
    """Spares the simulation the end of a fit."""


def one_sweep(load, processes, bandwidth=BANDWIDTH, sweeps=3, **options):
    """The cost of the fastest of so many sweeps, after a first one. `load(group)` gives the tensor."""

    def program(group):
        def after_sweep(step):
            mark(group)
            if step.sweep > sweeps:
                raise Measured

        with suppress(Measured):
            dtn.fit(load(group), callback=after_sweep, max_sweeps=sweeps + 9, tol=0, threads=1, **options)
            raise RuntimeError("the fit ended before its sweeps were measured")

    return min(simulate(program, processes, bandwidth).phases[1 : sweeps + 1])


def loader(path):
    """A sparse tensor is read once. Each process reads its own block of a dense one."""
    x = dtn.read(path)
    if isinstance(x, dtn.SparseTensor):
        return lambda group: share_of(x, group)
    return lambda group: dtn.read(path, comm=group)


def main():
    parser = argparse.ArgumentParser(description="Time one sweep of a fit on simulated processes.")
    parser.add_argument("tensor")
    parser.add_argument("--method", default="als")
    parser.add_argument("--processes", default="1,16,64", help="counts, separated by commas")
    parser.add_argument("--rank", type=int, default=25)
    parser.add_argument("--model", default="cp")
    parser.add_argument("--samples", type=int, default=65536)
    parser.add_argument("--bandwidth", type=float, default=BANDWIDTH, help="bytes a second for each process")
    parser.add_argument("--json", action="store_true")
    args = parser.parse_args()
    samples = None if args.method == "als" else args.samples
    options = dict(rank=args.rank, model=args.model, method=args.method, samples=samples)
    load, rows = loader(args.tensor), []
    if not args.json:
        print("processes  sweep ms  network ms  mean compute ms  calls      MB  speed-up")
    for processes in map(int, args.processes.split(",")):
        cost = one_sweep(load, processes, args.bandwidth, **options)
        rows.append({"processes": processes, **cost._asdict()})
        if not args.json:
            times = f"{1e3 * cost.seconds:9.1f} {1e3 * cost.network:11.1f} {1e3 * cost.mean_compute:16.1f}"
            gain = rows[0]["seconds"] / cost.seconds
            print(f"{processes:9} {times} {cost.calls:6} {cost.bytes / 1e6:7.1f} {gain:9.1f}", flush=True)
    if args.json:
        print(json.dumps(rows, indent=1))


if __name__ == "__main__":
    main()
