"""Times our layers beside a plain baseline, and prints Markdown tables."""

import argparse
import os
import pkgutil

import keras
import tensorflow as tf

import keras_capsules as kc
from benchmarks.suites import SUITES, Options
from benchmarks.timing import print_table


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description=__doc__,
        epilog="To check the layers on a GPU, run: python -m benchmarks device",
    )
    parser.add_argument("suites", nargs="*", help=f"of {', '.join(SUITES)} (default: all)")
    parser.add_argument(
        "--peer",
        action="append",
        default=[],
        metavar="MODULE:NAME",
        help="another routing layer: NAME(num_capsules, capsule_dim) must map (B, N, d) to "
        "(B, num_capsules, capsule_dim). May be repeated",
    )
    parser.add_argument(
        "--torch-peer",
        action="append",
        default=[],
        metavar="MODULE:NAME",
        help="a PyTorch layer for the grids suite: NAME(types, num_capsules, d, capsule_dim, "
        "kernel_size=3) must take (B, types * d, H, W). May be repeated",
    )
    parser.add_argument(
        "--authors",
        metavar="MODULE",
        help="other layers for the published suite: the module's functions attention, em, inverted "
        "and self take (N, d, num_capsules, matrix_pose=False), and return a Keras or PyTorch "
        "layer that maps (B, N, d) to (B, num_capsules, 16)",
    )
    parser.add_argument("--reuse-memory", action="store_true", help="call kc.reuse_memory() first")
    parser.add_argument("--rounds", type=int, default=5, help="timed turns each (default: 5)")
    parser.add_argument("--training-only", action="store_true", help="skip timing prediction")
    parser.add_argument(
        "--only",
        nargs="+",
        default=[""],
        metavar="START",
        help="in routing, shared, kmeans and network, time the rows whose names start so",
    )
    parser.add_argument("--policy", default="float32", help="such as mixed_bfloat16")
    args = parser.parse_args(arguments)
    if set(args.suites) - set(SUITES) or args.rounds < 1:
        parser.error(f"choose suites from {', '.join(SUITES)}, and at least one round")
    try:
        peers = {path: pkgutil.resolve_name(path) for path in args.peer}
        torch_peers = {path: pkgutil.resolve_name(path) for path in args.torch_peer}
        authors = args.authors and pkgutil.resolve_name(args.authors)
    except (ImportError, AttributeError, ValueError) as error:
        parser.error(f"cannot import a peer ({error}). Put its folder on PYTHONPATH")

    if args.reuse_memory:
        kc.reuse_memory()
    keras.config.set_dtype_policy(args.policy)
    keras.utils.set_random_seed(0)
    device = "GPU" if tf.config.get_visible_devices("GPU") else f"{os.cpu_count()} CPU cores"
    print(f"Keras {keras.__version__}, TensorFlow {tf.__version__}, {args.policy}, {device}")
    options = Options(peers, args.rounds, args.training_only, torch_peers, authors, (*args.only,))
    for name in args.suites or SUITES:
        print_table(SUITES[name].__doc__, SUITES[name](options))
