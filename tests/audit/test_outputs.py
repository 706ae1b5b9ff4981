import csv
import errno
import json
import os
import re
import shutil
import subprocess

import pytest

import detassign as da
from detassign.audit.outputs import table
from detassign.text import printable
from tests.audit.sets import HOSTILE, SIDE, write_hostile

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)

# The page forbids scripts, so a copy without that policy is measured. Injected script would then run too.
PROBE = """<script>addEventListener("load", () => {
  const all = selector => [...document.querySelectorAll(selector)];
  document.body.textContent = JSON.stringify({
    title: document.title,
    scripts: document.scripts.length,
    plots: all("svg").map(plot => plot.getBoundingClientRect().width),
    pictures: all("img").map(picture => picture.naturalWidth),
    names: all("td.name").map(cell => cell.textContent),
    requests: performance.getEntriesByType("resource").length,
    overflow: document.documentElement.scrollWidth - innerWidth,
  }).replace(/[<>&]/g, sign => "\\\\u00" + sign.charCodeAt(0).toString(16));
})</script>"""


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    with da.backend("reference"):
        return da.audit(write_hostile(tmp_path_factory.mktemp("set") / "set.json"), "fcos", SIDE)


@pytest.fixture(scope="module")
def page(report, tmp_path_factory):
    path = tmp_path_factory.mktemp("page") / "page.html"
    with da.backend("reference"):
        report.write_html(path)
    return path.read_text(encoding="utf-8")


def test_json_lists_each_lost_object(report, tmp_path):
    report.write_json(tmp_path / "a.json")
    document = json.loads((tmp_path / "a.json").read_text())
    (result,) = document["results"]
    assert (document["version"], result["objects"], result["lost"]) == (1, 18, 12)
    assert [group["name"] for group in result["by_class"]] == list(HOSTILE)
    first, second = result["lost_objects"][:2]
    assert (first["row"], first["cause"], first["size"], first["neighbour"]) == (0, "no_candidate", [3, 3], None)
    assert (second["cause"], second["neighbour"], second["class"]) == ("neighbour", 1, HOSTILE[0])
    assert second["source"].endswith("set.json, id 102")
    assert len(document["findings"]) == len(HOSTILE)
    assert document["advice"]["baseline"]["lost"] == {"none": 12 / 18}


def test_csv_has_a_line_for_each_object_and_no_formula(report, tmp_path, monkeypatch):
    monkeypatch.setattr(table, "_CHUNK", 5)
    report.write_csv(tmp_path / "a.csv")
    lines = (tmp_path / "a.csv").read_text(encoding="utf-8").splitlines()
    rows = list(csv.DictReader(lines))
    assert len(lines) == 19
    assert all(line.isprintable() for line in lines)
    assert [(row["fcos cause"], row["fcos neighbour"]) for row in rows[:3]] == [
        ("no_candidate", ""),
        ("", ""),
        ("neighbour", "1"),
    ]
    assert [(row["class"], row["image"]) for row in rows[6:12:3]] == [("'=HYPERLINK(1)",) * 2, ("' @SUM(A1)",) * 2]


def test_the_page_holds_everything_and_names_stay_text(page):
    assert "<script" not in page
    assert "<img src=x" not in page
    assert "{{ 7 * 7 }}" in page
    assert not set(page) & set("\x1b\x07\u202e")
    assert all(link.startswith(("#", "data:")) for link in re.findall(r'(?:src|href)="([^"]*)', page))


@pytest.mark.skipif(CHROMIUM is None, reason="Chromium is not installed")
def test_the_page_in_chromium(page, tmp_path):
    probed, policies = re.subn(r"<meta http-equiv[^>]*>", lambda _: PROBE, page)
    (tmp_path / "page.html").write_text(probed, encoding="utf-8")
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
    flags += ["--disable-component-update", "--disable-sync", f"--user-data-dir={tmp_path / 'profile'}"]
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [CHROMIUM, *flags, "--window-size=500,900", "--dump-dom", (tmp_path / "page.html").as_uri()]
    dom = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120, check=True).stdout
    seen = json.loads(re.search(r"<body>(.*)</body>", dom, re.DOTALL)[1])
    assert (policies, seen["title"], seen["scripts"], seen["requests"]) == (1, "Audit of set.json", 1, 0)
    assert len(seen["plots"]) == len(seen["pictures"]) == 4
    assert min(seen["plots"] + seen["pictures"]) > 300
    assert set(map(printable, HOSTILE)) <= set(seen["names"])
    assert seen["overflow"] <= 0


def test_a_failed_write_keeps_the_old_file(report, tmp_path, monkeypatch):
    def on_full_disk(audit, file):
        file.write(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(table, "write", on_full_disk)
    (tmp_path / "a.csv").write_text("old")
    with pytest.raises(OSError, match="No space"):
        report.write_csv(tmp_path / "a.csv")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_printable_keeps_other_scripts_and_spells_out_the_rest():
    assert printable("猫\u3000é\t\x9b\udcff") == "猫\u3000é\\t\\x9b\\udcff"
