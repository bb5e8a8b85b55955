"""The default text model on TREC's six question classes. See --help."""

from common.sentence_protocol import main

if __name__ == "__main__":
    main("trec")
