"""Li 2018, section III-A: the papers' network on MNIST. See --help."""

from common.li_protocol import main

if __name__ == "__main__":
    main("mnist")
