import numpy as np
import pandas as pd
from autogluon.features import AutoMLPipelineFeatureGenerator
from models import TINY, load
from tables import make_days, make_reviews, make_table, relative_rmse

X, y = make_table()


def test_a_date_is_read_as_a_time_in_whichever_unit(fit):
    table, target, expected = make_days()
    table["day"] = table["day"].dt.as_unit("s")
    predictor = fit(
        table=table[:4000].assign(y=target[:4000]), settings={"cv": 2, "max_steps": 200}
    )
    assert sorted(load(predictor).model.names) == ["a", "day"]
    later = predictor.predict(table[4100:])
    assert relative_rmse(later, expected[4100:]) < 0.3
    np.testing.assert_allclose(predictor.predict(table[4100:].astype({"day": str})), later, 0, 1e-5)


def test_a_date_that_stands_for_never_does_not_change_its_neighbours(fit):
    table, target, _ = make_days(500)
    table["day"] = (
        table["day"].dt.as_unit("us").mask(table.index % 3 > 0, np.datetime64("9999-12-31"))
    )
    predictor = fit(table=table.assign(y=target), settings=TINY)
    assert load(predictor).model.encoder.calendars[0].start == 19_000 * 86_400
    alone = [predictor.predict(table[at : at + 1]).item() for at in (0, 1)]
    np.testing.assert_allclose(alone, predictor.predict(table)[:2], atol=1e-5)


def test_many_ngrams_are_read_as_one_text(fit):
    table, labels = make_reviews()
    predictor = fit("binary", table[:1000].assign(y=labels[:1000]), {"cv": 2})
    assert len(load(predictor).features) > 100 > 10 * len(load(predictor).model.encoder.texts) > 0
    assert len(load(predictor).model.names) < 30
    assert (predictor.predict(table[1000:]) == labels[1000:]).mean() > 0.85


def test_columns_named_by_numbers_keep_their_places(fit):
    table = X[["colour", "a", "b"]].set_axis([0, 1, 2], axis=1).assign(y=y)
    assert relative_rmse(fit(table=table).predict(table), y) < 0.5


def test_text_dates_and_wild_numbers_pass_through_autogluons_features(fit):
    rng = np.random.default_rng(0)
    mood, days = rng.choice(["great", "awful"], 600), rng.integers(0, 1000, 600)
    table = pd.DataFrame(
        {
            "review": [f"the meal number {i} was {word} today" for i, word in enumerate(mood)],
            "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "D"),
            "wild": rng.choice([np.inf, 1e300, np.nan, 0, 1], 600),
            "y": (mood == "great") + days / 1000,
        }
    )
    generator = AutoMLPipelineFeatureGenerator(enable_raw_text_features=True)
    predictor = fit(table=table[:500], feature_generator=generator)
    assert relative_rmse(predictor.predict(table[500:]), table["y"][500:]) < 0.3
