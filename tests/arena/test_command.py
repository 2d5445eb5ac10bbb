"""One real sweep through the command, and what can be read from it."""

import shutil
import subprocess
from types import SimpleNamespace

import pandas as pd
import pytest
from matplotlib.image import imread
from tabarena.utils.pickle_utils import load_pickle

from tabarena_configs.cli import main

ROWS = ["TABPACK (default)", "TABPACK (tuned)", "TABPACK (tuned + ensemble)"]
OPTIONS = ["--n-configs", "1", "--baselines", "LightGBM"]
NAMES = ["007", "NA", "=1+1 | $x^$ ../up"]


@pytest.fixture(scope="module")
def sweep(tmp_path_factory, make_table, write_tables, arguments, executable):
    root = tmp_path_factory.mktemp("sweep")
    tables = list(map(make_table, ["binary", "multiclass", "regression"], NAMES))
    for table in tables:
        table.data["is_test"] = table.data.index % 3 == 0
    data = write_tables(root / "tables", tables, use={"007": "tune", "NA": "tune"})
    command = [executable, *arguments(data, root / "out", *OPTIONS)]
    process = subprocess.run(command, capture_output=True, text=True, cwd=root)
    assert process.returncode == 0, process.stderr
    return SimpleNamespace(root=root, tables=tables, data=data, out=root / "out", process=process)


@pytest.fixture
def out(sweep, tmp_path):
    return shutil.copytree(sweep.out, tmp_path / "out")


def published_errors(methods):
    rows = [(name, method, error) for method, error in methods.items() for name in [*NAMES, "x"]]
    return pd.DataFrame(rows, columns=["dataset", "method", "metric_error"])


def files_in(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def test_leaderboard_has_three_tabpack_rows_and_is_anchored_at_the_baseline(sweep):
    board = pd.read_csv(sweep.out / "leaderboard.csv").set_index("method")
    assert set(board.index) == {*ROWS, "GBM (default)"}
    assert board.loc["GBM (default)", "elo"] == 1000
    assert board.notna().all(axis=None)
    assert all(row in sweep.process.stdout for row in ROWS)


def test_terminal_shows_one_progress_line_for_each_job_and_nothing_else(sweep):
    header, *lines = sweep.process.stderr.splitlines()
    assert header == "9 jobs: 0 already done, 9 to run."
    assert [line.split(",")[0] for line in lines] == [f"[{n}/9" for n in range(1, 10)]
    assert all(" left] " in line for line in lines)


def test_run_writes_both_plots_and_nothing_outside_out(sweep):
    assert all(imread(sweep.out / name).std() > 0 for name in ("elo.png", "elo_vs_time.png"))
    assert {path.name for path in sweep.root.iterdir()} == {"tables", "out"}


def test_default_and_tuned_rows_come_from_the_raw_results(sweep):
    per_task = pd.read_csv(sweep.out / "per_task.csv", dtype={"dataset": str})
    rows = per_task[per_task["dataset"] == "007"].set_index("method")
    default, random = map(load_pickle, sorted(sweep.out.glob("data/TabPack*/007*/0_0/*.pkl")))
    best = min(default, random, key=lambda result: result["metric_error_val"])
    for method, result in zip(ROWS, (default, best), strict=False):
        for column in ("metric_error", "metric_error_val"):
            assert rows.loc[method, column] == pytest.approx(result[column])
    assert list(default["simulation_artifacts"]["y_test_idx"]) == list(range(0, 120, 3))


def test_names_stay_text_in_csv(sweep):
    text = (sweep.out / "per_task.csv").read_text()
    assert all(f'\n"{name}",' in text for name in ["007", "NA", f"'{NAMES[2]}"])


def test_function_reuses_the_commands_results(sweep, out, run, capsys):
    report = run(sweep.tables, out=out, n_configs=1, baselines=["LightGBM"])
    assert "9 already done, 0 to run" in capsys.readouterr().err
    pd.testing.assert_frame_equal(report.leaderboard, pd.read_csv(sweep.out / "leaderboard.csv"))


@pytest.mark.parametrize(
    ("options", "expected"), [({"use": "tune"}, {"007", "NA"}), ({"tasks": ["NA"]}, {"NA"})]
)
def test_tasks_are_picked_by_use_or_name(sweep, out, run, options, expected):
    assert set(run(sweep.data, out=out, **options).per_task["dataset"]) == expected


def test_lone_method_gets_errors_but_no_elo_and_no_stale_plots(sweep, out, arguments):
    assert main(arguments(sweep.data, out)) == 0
    board = pd.read_csv(out / "leaderboard.csv")
    assert list(board["method"]) == [ROWS[0]]
    assert board["elo"].isna().all()
    assert not list(out.glob("*.png"))


def test_published_ranking_is_anchored_at_rf_and_uses_only_the_tasks_run(sweep, out, arguments):
    published = published_errors({"RF (default)": 99.0, r"$\best$": 0.0})
    published.loc[published["dataset"] == "x", "metric_error"] = [0.0, 99.0]
    published.to_csv("published.csv", index=False)
    assert main(arguments(sweep.data, out, "--published", "published.csv")) == 0
    board = pd.read_csv(out / "leaderboard.csv")
    assert list(board["method"]) == [r"$\best$", ROWS[0], "RF (default)"]
    assert list(board["rank"]) == [1, 2, 3]
    assert board["elo"].iloc[-1] == 1000


def test_method_that_is_also_published_gets_its_own_row(sweep, out, run):
    published = published_errors({"RF (default)": 99.0, "GBM (default)": 50.0})
    report = run(sweep.data, out=out, baselines=["LightGBM"], published=published.iloc[:-2])
    board = report.leaderboard.set_index("method")
    assert board.loc["[New] GBM (default)", ["source", "imputed"]].tolist() == ["run", 0]
    assert board.loc["GBM (default)", ["source", "imputed"]].tolist() == ["published", 1]
    errors = report.per_task.set_index(["dataset", "method"])["published_error"]
    assert errors["007", "GBM (default)"] == 50


def test_per_task_file_of_one_run_serves_as_published_errors_of_another(sweep, out, run):
    report = run(sweep.data, out=out, published=sweep.out / "per_task.csv")
    assert list(report.per_task["published_error"]) == list(report.per_task["metric_error"])
    elo = report.leaderboard.set_index("method")["elo"]
    assert elo[ROWS[0]] == elo[f"[New] {ROWS[0]}"] == 1000


def test_full_disk_gets_one_line_and_keeps_every_old_output(
    sweep, out, arguments, file_size_limit, capsys
):
    before = files_in(out)
    with file_size_limit(5000):  # Room for the tables, but not for a plot.
        assert main(arguments(sweep.data, out, "--baselines", "LightGBM")) == 1
    assert capsys.readouterr().err.splitlines()[-1].endswith("File too large")
    assert files_in(out) == before
