import csv

import keras_capsules as kc
from support import stripe_data, tiny_image_model


def test_a_choice_that_looks_like_a_formula_stays_text(tmp_path):
    def hypermodel(hp):
        hp.Choice("@name", ["=1+1", "@all"])
        hp.Fixed("shift", -1e-05)
        return tiny_image_model()

    kc.tune(stripe_data(), tmp_path, hypermodel=hypermodel, trials=2, epochs=1, verbose=False)
    with (tmp_path / "leaderboard.csv").open(encoding="utf-8") as file:
        found = {(row["'@name"], row["shift"]) for row in csv.DictReader(file)}
    assert found == {("'=1+1", "-1e-05"), ("'@all", "-1e-05")}
