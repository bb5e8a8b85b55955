"""The default text model on Subj, by 10-fold cross-validation. See --help."""

from common.sentence_protocol import main

if __name__ == "__main__":
    main("subj", cross_validate=True)
