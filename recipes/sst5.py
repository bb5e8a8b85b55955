"""The default text model on SST-5, trained on its labelled phrases. See --help."""

from common.sentence_protocol import main

if __name__ == "__main__":
    main("sst5")
