"""Float64 value and gradient of each GLM beside NumPyro's fastest spelling, after checking that they agree."""

import argparse
import gc
from time import perf_counter

import jax
import numpy as np
import pyopencl as cl

from benchmarks.glm_problems import FAMILIES, Problem, design
from benchmarks.stan_peer import StanPeer
from benchmarks.timing import Contender, fastest, print_header, print_row, race
from ppl.ocl.device import default_device
from ppl.ocl.runtime import runtime


def copy_bandwidth() -> float:
    """Bytes read plus bytes written per second, in a copy within the device."""
    context, size, times = runtime(default_device().key).context, min(1 << 31, default_device().max_buffer // 8), []
    queue = cl.CommandQueue(context)
    source = cl.Buffer(context, cl.mem_flags.COPY_HOST_PTR, hostbuf=np.random.default_rng(0).random(size // 8))
    target = cl.Buffer(context, cl.mem_flags.READ_WRITE, size)
    for _ in range(6):
        start = perf_counter()
        for _ in range(5):
            cl.enqueue_copy(queue, target, source, byte_count=size // 8 * 8)
        queue.finish()
        times.append((perf_counter() - start) / 5)
    return 2 * size / min(times)


def beside_peers(families: list[str], sizes: list[tuple[int, int]], rounds: int, stan: StanPeer | None) -> None:
    bandwidth = copy_bandwidth()
    print(f"Copy bandwidth: {bandwidth / 1e9:.0f} GB/s")
    names = ["Size", "Family", "ppl, ms", "NumPyro, ms", "Speed-up", "Of copy bandwidth", "4 vectors / 1"]
    print_header(*names, "NumPyro's fastest", *["Stan, ms"] * bool(stan))
    for rows, columns in sizes:
        x = jax.device_put(np.asarray(design(rows, columns)))
        transposed = x.T
        for name in families:
            problem = Problem(name, rows, columns)
            ours = Contender(problem.ours("opencl"), problem.theta, on_cpu=True)
            four = Contender(problem.ours("opencl"), problem.theta * np.linspace(1, 0.7, 4)[:, None], on_cpu=True)
            peers = {label: Contender(f, problem.theta) for label, f in problem.peers(x, transposed).items()}
            for peer in peers.values():
                ours.require_agreement(peer)
            best = fastest(peers)
            one, batch, peer_time = race([ours, four, peers[best]], rounds).T
            share = f"{8 * rows * columns / np.median(one) / bandwidth:.0%}"
            times = (1e3 * np.median(one), 1e3 * np.median(peer_time), np.median(peer_time / one))
            extra = [stan.milliseconds(problem, ours.value)] if stan else []
            print_row(f"{rows:,} x {columns}", name, *times, share, np.median(batch / one), best, *extra)
            del ours, four, peers
            gc.collect()


def backends(families: list[str], sizes: list[tuple[int, int]], rounds: int) -> None:
    print_header("Size", "Family", "JAX, ms", "OpenCL, ms", "auto chose", "auto / faster")
    for rows, columns in sizes:
        for name in families:
            problem = Problem(name, rows, columns)
            both = [
                Contender(problem.ours(backend), problem.theta, on_cpu=backend != "jax")
                for backend in ("jax", "opencl")
            ]
            both[0].require_agreement(both[1])
            on_opencl = "opencl_glm" in str(jax.make_jaxpr(problem.ours("auto"))(problem.theta))
            times = 1e3 * np.median(race(both, rounds), axis=0)
            print_row(
                f"{rows:,} x {columns}",
                name,
                *times,
                "opencl" if on_opencl else "jax",
                times[int(on_opencl)] / times.min(),
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--families", nargs="+", choices=list(FAMILIES), default=list(FAMILIES))
    parser.add_argument("--sizes", nargs="+", default=["102400x50", "1024000x32"], metavar="ROWSxCOLUMNS")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--auto", action="store_true", help="compare ppl's own backends, and judge backend='auto'")
    parser.add_argument("--stan", metavar="CMDSTAN", help="also time Stan, from this CmdStan folder")
    options = parser.parse_args()
    sizes = [(int(size.split("x")[0]), int(size.split("x")[1])) for size in options.sizes]
    print(f"OpenCL on {default_device().name}; NumPyro with JAX {jax.__version__} on {jax.devices()[0].device_kind}")
    if options.auto:
        backends(options.families, sizes, options.rounds)
    else:
        beside_peers(options.families, sizes, options.rounds, StanPeer(options.stan) if options.stan else None)


if __name__ == "__main__":
    main()
