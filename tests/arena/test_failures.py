import dataclasses

import pandas as pd

from tabarena_configs import jobs
from tabarena_configs.cli import main
from tabarena_configs.report import make_report
from tabarena_configs.store import Store
from tabarena_configs.sweep import sweep
from tabarena_configs.tasks import make_tasks


def test_failed_job_is_listed_and_ranked_like_rf_while_the_sweep_goes_on(
    tmp_path, make_table, write_tables, arguments, capsys, in_process
):
    tables = [make_table(name="huge"), make_table(name="fine")]
    tables[0].data["y"] *= 1e200  # Its squared error overflows, whatever the model.
    errors = {"dataset": ["huge", "fine"], "fold": 0, "method": "RF (default)"}
    pd.DataFrame(errors).assign(metric_error=99.0).to_csv("published.csv")
    data = write_tables(tmp_path / "tables", tables)

    assert main(arguments(data, "out", "--published", "published.csv")) == 1
    [failure] = pd.read_csv("out/failures.csv").itertuples()
    assert failure.dataset == "huge"
    assert "Traceback" in failure.traceback
    assert capsys.readouterr().err.splitlines()[-1].endswith(f"split 0: {failure.cause}")
    board = pd.read_csv("out/leaderboard.csv").set_index("method")
    assert board.loc["TABPACK (default)", ["imputed", "rank"]].tolist() == [1, 1.25]


def test_random_config_never_stands_in_for_a_failed_default(tmp_path, make_table, in_process):
    budget = jobs.Budget(time_limit=60, cpus=1, gpus=0)
    default, *random = jobs.configs_of_tabpack(2, {"n_members": 2, "max_steps": 20}, budget)
    broken = dataclasses.replace(default, version="other")
    planned = jobs.make_jobs([broken, *random], make_tasks([make_table()], 1))
    store = Store(tmp_path)
    failures = sweep(planned, store, ray=None)

    report = make_report(planned, failures, store, published=None)
    assert set(report.per_task["method"]) == {"TABPACK (tuned)", "TABPACK (tuned + ensemble)"}

    nothing = make_report(planned[:1], failures, store, published=None)
    nothing.write(tmp_path)
    assert pd.read_csv(tmp_path / "leaderboard.csv").empty
    assert len(pd.read_csv(tmp_path / "failures.csv")) == 1


def test_fit_is_held_to_its_memory_and_runs_again_with_more(make_table, run, in_process, capsys):
    assert len(run([make_table()], memory=0.01).failures) == 1
    assert run([make_table()], memory=1000).failures.empty
    run([make_table()])
    assert "1 already done" in capsys.readouterr().err
