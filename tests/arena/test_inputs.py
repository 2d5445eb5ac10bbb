import dataclasses
import json
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from tabarena.utils.pickle_utils import load_pickle

from tabarena_configs import InputError, Table, versions
from tabarena_configs.cli import main
from tabarena_configs.manifest import read_tables
from tabarena_configs.published import load_published
from tabarena_configs.tasks import make_tasks

ENTRY = {"name": "t", "file": "0.parquet", "target": "y", "problem_type": "regression"}
HEADER = "dataset,fold,method,metric_error\n"


@pytest.fixture
def data(tmp_path, make_table, write_tables):
    return write_tables(tmp_path / "tables", [make_table(name="t")])


@pytest.fixture
def refusal(data, arguments, capsys):
    def refuse(*options):
        assert main(arguments(data, "out", *options)) == 2
        assert not Path("out").exists()
        [line] = capsys.readouterr().err.splitlines()
        return line

    return refuse


def test_awkward_table_fits_with_every_column(run, in_process):
    rng = np.random.default_rng(0)
    x = rng.normal(size=150)
    gap = np.arange(150) % 11 == 0
    days = pd.Series(pd.date_range("2020-01-01", periods=150, freq="37h"))
    columns = {
        0: pd.Series(x, dtype="Float64").mask(gap),
        'odd "name", [1]': pd.Series(rng.integers(9, size=150), dtype="Int64").mask(gap),
        "flag": pd.Series(rng.random(150) > 0.5, dtype="boolean").mask(gap),
        "string": pd.Series(rng.choice(list("abc"), 150), dtype="string").mask(gap),
        "mixed": pd.Series(rng.choice(np.array(["a", 1, 2.5, None], dtype=object), 150)),
        "decimal": pd.Series([Decimal(int(n)) / 4 for n in rng.integers(50, size=150)]),
        "arrow": pd.Series(rng.normal(size=150), dtype="double[pyarrow]").mask(gap),
        "sparse": pd.Series(rng.normal(size=150) * gap, dtype="Sparse[float]"),
        "zoned": days.dt.tz_localize("UTC").mask(gap),
        "date": days.sample(frac=1, random_state=0, ignore_index=True).dt.date,
        "duration": pd.to_timedelta(pd.Series(rng.random(150)), unit="D").mask(gap),
        "bins": pd.cut(pd.Series(rng.normal(size=150)), 4),
        7: pd.Series(x > 0, dtype="boolean"),
    }
    frame = pd.DataFrame(columns).set_axis(["same"] * 150)
    untouched = frame.copy()
    report = run([Table("awkward", frame, 7, "binary")], baselines=["LightGBM"])
    assert report.failures.empty, report.failures["traceback"].iloc[0]
    assert report.per_task.set_index("method").loc["GBM (default)", "metric_error"] < 0.1
    [path] = Path("out").glob("data/LightGBM*/*/*/results.pkl")
    used = load_pickle(path)["method_metadata"]["info"]["features"]
    assert {str(name) for name in columns if name != 7} <= set(used)
    pd.testing.assert_frame_equal(frame, untouched)


def test_seeded_splits_are_stratified_and_shuffled(make_table):
    table = make_table("multiclass")
    [task] = make_tasks([dataclasses.replace(table, data=table.data.sort_values("y"))], 1)
    *_, y_test = task.wrapper.get_train_test_split()
    assert sorted(y_test.value_counts()) == [13, 13, 14]
    assert y_test.index[12] > 12


@pytest.mark.parametrize(
    ("problem_type", "change", "message"),
    [
        ("regression", lambda d: d.assign(y=d["y"].mask(d.index < 2)), "missing in 2 rows"),
        ("regression", lambda d: d.assign(y="high"), "must hold finite numbers"),
        ("regression", lambda d: d.assign(y=np.inf), "must hold finite numbers"),
        ("regression", lambda d: d.rename(columns={"b": "a"}), "'a' appears twice"),
        ("regression", lambda d: d.assign(a=[[1]] * len(d)), "'a' holds lists"),
        ("regression", lambda d: d[["y"]], "needs a target and a feature"),
        ("regression", lambda d: d.head(0), "too few rows"),
        ("regression", lambda d: d.head(9), "6 training rows are too few"),
        ("regression", lambda d: d.assign(is_test=False), "both True and False"),
        ("binary", lambda d: d.assign(y=d.index % 3), "3 distinct values"),
        ("binary", lambda d: d.assign(y=True), "1 distinct values"),
        ("binary", lambda d: d.assign(y=d.index > 60, is_test=d.index < 9), "AUC is undefined"),
        ("multiclass", lambda d: d.assign(y=d.index), "3 of each class"),
        ("multiclass", lambda d: d.assign(is_test=d["y"] == "top"), "only in the test rows"),
    ],
)
def test_unusable_table_is_refused_with_its_cause(make_table, run, problem_type, change, message):
    table = make_table(problem_type, name="t")
    with pytest.raises(InputError, match=f"^task 't': .*{message}"):
        run([dataclasses.replace(table, data=change(table.data))])


@pytest.mark.parametrize(
    ("manifest", "message"),
    [
        ("[{", "as JSON"),
        (ENTRY, "must be a list"),
        ([], "must be a list"),
        ([ENTRY | {"target": None}], "entry 1 needs a string 'target'"),
        ([ENTRY | {"file": "gone.parquet"}], "there is no file"),
        ([ENTRY | {"file": "tasks.json"}], "cannot read"),
        ([ENTRY | {"target": "z"}], "no target column 'z'"),
        ([ENTRY | {"problem_type": "ranking"}], "problem_type is 'ranking'"),
        ([ENTRY | {"metric": "mae"}], "by rmse only"),
        ([ENTRY | {"name": "two\nlines"}], "printable"),
        ([ENTRY, ENTRY], "2 tasks are named 't'"),
    ],
)
def test_bad_manifest_gets_one_line(data, refusal, manifest, message):
    (data / "tasks.json").write_text(
        manifest if isinstance(manifest, str) else json.dumps(manifest)
    )
    assert message in refusal()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--data", "nowhere"], "must hold one manifest"),
        (["--tasks", "u"], "unknown task 'u'"),
        (["--use", "report"], '"use": "report"'),
        (["--n-configs", "-1"], "n_configs"),
        (["--time-limit", "nan"], "time_limit"),
        (["--cpus", "100000"], "100000 CPUs"),
        (["--memory", "0"], "memory must be a positive"),
        (["--gpus", "1000"], "1000 GPUs"),
        (["--hyperparameters", '{"n_memebers": 2}'], "n_memebers"),
        (["--baselines", "LiteGBM"], "'LiteGBM' is not recognized"),
        (["--baselines", "LightGBM", "LightGBM"], "same model"),
        (["--baselines", "TabPack-AG"], "cannot be a baseline"),
        (["--published", "gone.csv"], "gone.csv"),
        (["--out", "tables/tasks.json"], "cannot write"),
    ],
)
def test_bad_option_gets_one_line(refusal, options, message):
    assert message in refusal(*options)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("dataset,method\nt,m\n", "no column 'metric_error'"),
        ("dataset,method,metric_error\nt,m,1\n", "needs the published split"),
        (HEADER + "u,0,m,1\n", "lack task 't', split 0"),
        (HEADER + "t,0,m,1\nt,0,m,2\n", "appears twice"),
        (HEADER + "t,0,m,low\n", "not a finite error"),
        (HEADER + "t,0,m,\n", "not a finite error"),
        ("", "it is empty"),
        (HEADER, "lack task 't', split 0"),
        (HEADER.replace(",", ";") + "t;0;m;1,5\n", "names between commas, not 'dataset;fold"),
        ("Results\n" + HEADER + "t,0,m,1\n", "names between commas, not 'Results'"),
        ("Results,,,\n" + HEADER + "t,0,m,1\n", "no column 'dataset' in ['Results', "),
        (HEADER + "t,0,m,1,5\n", "line 2 has 5 cells, and the header 4"),
        (HEADER + "t,0,m,1\n\nt,0,2\n", "line 4 has 3 cells"),
        (HEADER + 't,0,m,1\nt,0,"n,2\nt,0,o,3\n', "open quote"),
        (HEADER + 't,0,m,"1,5"\n', "metric_error '1,5'"),
        (HEADER + "t,0,m,1\n,0,n,2\n", "dataset '' and method 'n'"),
        (HEADER + "t,0,m,1\nt,first,n,2\n", "fold 'first'"),
        (HEADER + "t,0,m,1\nt,0.5,n,2\n", "fold '0.5'"),
        (HEADER + "t,0,m,1\nt,,n,2\n", "fold ''"),
        (HEADER + "t,0,m,1\nT ,0,n,2\n", "two ways: 'n' on 'T ' beside 'n' on 't'"),
        (HEADER + "t,0,é,1\nt,1,e\u0301,2\n", "spell a name in two ways"),
        ("Fold," + HEADER + "1,t,0,m,1\n", "two columns 'fold'"),
        ("time_train_s," + HEADER + '"1,200",t,0,m,1\n', "time_train_s '1,200'"),
        ("imputed," + HEADER + "WAHR,t,0,m,1\n", "imputed 'WAHR'"),
        ((HEADER + "t,0,é,1\n").encode("cp1252"), "not UTF-8"),
        ((HEADER + "t,0,m,1\n").encode("utf-16"), "not UTF-8"),
    ],
)
def test_bad_published_file_gets_one_line(refusal, text, message):
    Path("published.csv").write_bytes(text.encode() if isinstance(text, str) else text)
    assert message in refusal("--published", "published.csv")


@pytest.mark.parametrize(
    "respell",
    [
        lambda text: text,
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: text.replace("\n", ",,\n\n , ,\n"),
        lambda text: text.replace(",", ", "),
        lambda text: text.replace("fold", "Fold ").replace("time_train_s", "Time train (s)"),
        lambda text: text.replace("True", "TRUE").replace("False", ""),
        lambda text: text.replace("True", "yes").replace("False", "0").replace(",,", ",N/A,"),
        lambda text: text.replace(",1,", ",1.0,").replace("1200.5", "1.2005E+03"),
        lambda text: text.replace("RF (default)", "RF\xa0(default) ", 1),
    ],
)
def test_published_file_as_a_spreadsheet_saves_it_reads_like_a_clean_one(make_table, respell):
    text = (
        "dataset,fold,method,metric_error,time_train_s,imputed\n"
        "007,0,RF (default),0.30000000000000004,1200.5,False\n"
        "007,1,RF (default),2,,True\n"
    )
    Path("published.csv").write_bytes(respell(text).encode())
    published = load_published("published.csv", make_tasks([make_table(name="007")], 2))
    expected = {"dataset": "007", "fold": [0, 1], "method": "RF (default)"}
    expected |= {"metric_error": [0.1 + 0.2, 2], "time_train_s": [1200.5, np.nan]}
    expected |= {"time_infer_s": np.nan, "imputed": [False, True]}
    pd.testing.assert_frame_equal(published, pd.DataFrame(expected), check_exact=True)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_manifest_may_have_a_byte_order_mark(data, encoding):
    text = json.dumps([ENTRY | {"name": "café"}], ensure_ascii=False)
    (data / "tasks.json").write_text(text, encoding=encoding)
    assert [table.name for table in read_tables(data, [], None)] == ["café"]


def test_baseline_without_its_package_gets_one_line(refusal, monkeypatch):
    monkeypatch.setitem(versions._LIBRARIES, "GBM", ("absent-package",))
    assert "pip install absent-package" in refusal("--baselines", "LightGBM")


def test_missing_extra_gets_one_line(data, arguments):
    code = "import sys; sys.modules['tabarena'] = None; from tabarena_configs.cli import main"
    command = [sys.executable, "-c", f"{code}; sys.exit(main())", *arguments(data, "out")]
    process = subprocess.run(command, capture_output=True, text=True)
    [line] = process.stderr.splitlines()
    assert process.returncode == 2
    assert "pip install 'tabpack-autogluon[tabarena]'" in line
