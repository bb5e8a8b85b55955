"""The default text model on MR, by 10-fold cross-validation. See --help."""

from common.sentence_protocol import main

if __name__ == "__main__":
    main("mr", cross_validate=True)
