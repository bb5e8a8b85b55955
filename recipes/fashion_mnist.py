"""Li 2018, Table I: the papers' network on Fashion-MNIST. See --help."""

from common.li_protocol import main

if __name__ == "__main__":
    main("fashion-mnist")
