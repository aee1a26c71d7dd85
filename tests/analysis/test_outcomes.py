import pytest

from gateway.analysis import outcome_files, outcomes
from gateway.analysis.outcomes import Trial
from gateway.base.errors import UserError

CSV = "label,task,arm,run,passed\nx,café,a,1,true\ny,t2,a,2,infra\n"
OBJECTS = [
    '{"label": "x", "task": "café", "arm": "a", "run": 1, "passed": true}',
    '{"label": "y", "task": "t2", "arm": "a", "run": 2.0, "passed": null}',
]


def read(tmp_path, data):
    (tmp_path / "o.csv").write_bytes(data if isinstance(data, bytes) else data.encode())
    return outcome_files.read(tmp_path / "o.csv")


@pytest.mark.parametrize(
    "data",
    [
        CSV.replace("\n", "\r\n").encode("cp1252"),
        CSV.replace(",", "\t").encode("utf-16"),
        "sep=;\nResults\n\n" + CSV.replace(",", " ; ").replace("true", "WAHR") + ";;;;\nTotal;;;3;1\n",
        "```csv\n" + CSV.replace("task", "Task ID") + "```\n",
        "\n".join(OBJECTS),
        "// results\n" + "\n".join(OBJECTS).replace('"x"', '"\\u001b[32mx\\u001b[0m"') + "\n# the end",
        CSV.replace(",1,", ",1e+00,"),
        "[\n" + ",\n".join(OBJECTS) + "]",
    ],
)
def test_files_as_people_save_them(tmp_path, data):
    assert read(tmp_path, data) == [Trial("x", "café", "a", "1", True), Trial("y", "t2", "a", "2", None)]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (CSV + "z,t3,a,1,error\n", ":4: passed is 'error'"),
        (CSV + "z,café,a,01,no\n", ":4: .* also on line 2"),
        (CSV + "z,t3,A,1,no\n", ":4: arm 'A' is 'a' on line 2"),
        (CSV + "z,t,3,a,1,no\n", ":4: the header has 5 columns"),
        (CSV + 'z,"t3,a,1,no\nz,t4,a,1,no\n', ":4: not valid CSV"),
        (CSV + "z,t3,a\n", ":4: this row has no passed"),
        (CSV.replace("label", "Task ID"), ":2: 'Task ID' and 'task' both give task"),
        (CSV.replace("passed", "score"), ":1: no column passed"),
        (OBJECTS[0] + '\n{"task": "t", "label": "q", "passed": 1}', ":2: this row names no arm"),
        (OBJECTS[0] + "\n" + OBJECTS[1][:20], ":2: not valid JSON"),
        ("", " is empty"),
    ],
)
def test_what_is_ambiguous_is_refused(tmp_path, data, message):
    with pytest.raises(UserError, match="o.csv" + message):
        read(tmp_path, data)


def arm(*runs):
    words = {"1": True, "0": False, "-": None}
    return [Trial("", str(t), "", str(r), words[c]) for r, run in enumerate(runs) for t, c in enumerate(run)]


def test_infrastructure_failures_leave_the_denominator():
    summary = outcomes.summary(arm("110-", "100-"), 6.0)
    assert (summary["pass_rate"], summary["cost_per_solved"], summary["rerun_flip_rate"]) == (0.5, 2.0, 1 / 3)
    found = outcomes.contrast(arm("110-", "100-"), arm("1111"))
    assert (found["tasks"], found["other_only"], found["flip_rate"]) == (3, 1, 0.5)
    assert "within noise" in found["verdict"] and "No rerun" not in found["verdict"]


@pytest.mark.parametrize(
    ("base", "other", "said"),
    [
        ("0" * 9, "1" * 9, "more than chance would give. No rerun exists"),
        ("10" * 200, "10" * 200, "equivalent to within 5 points"),
        ("10", "10", "2 tasks can detect no gap"),
        ("1-", "-1", "cannot be compared"),
    ],
)
def test_verdicts(base, other, said):
    assert said in outcomes.contrast(arm(base), arm(other))["verdict"]
