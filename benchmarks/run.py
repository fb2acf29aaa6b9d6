"""Every benchmark, as Markdown tables. Run it on a quiet Linux machine.

    python benchmarks/run.py [peers] [costs] [shapes] [features] [syncs] [ledger] [upgrade]
                             [--rounds N] [--seconds S] [--only WORD ...]

The peers are installed into the user's cache directory on first use.
"""

import argparse
import asyncio

import costs
import features
import ledger
import peers
import shapes
import syncs
import upgrade

PARTS = ["peers", "costs", "shapes", "features", "syncs", "upgrade", "ledger"]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=PARTS)
    parser.add_argument("--rounds", type=int, default=3, help="each figure is the median of so many")
    parser.add_argument("--seconds", type=float, default=1.5, help="of load for each rate")
    parser.add_argument("--only", nargs="+", default=[], help="the shapes or features with one of these in their name")
    options = parser.parse_args()

    if "peers" in options.parts:
        asyncio.run(peers.main(options.rounds, options.seconds))
    if "costs" in options.parts:
        asyncio.run(costs.main(options.rounds, options.seconds))
    if "shapes" in options.parts:
        asyncio.run(shapes.main(options.rounds, options.seconds, options.only))
    if "features" in options.parts:
        asyncio.run(features.main(options.only))
    if "syncs" in options.parts:
        asyncio.run(syncs.main(options.rounds, options.seconds))
    if "upgrade" in options.parts:
        upgrade.main()
    if "ledger" in options.parts:
        ledger.main()


if __name__ == "__main__":
    main()
