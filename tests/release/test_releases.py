import json
import shutil

import pytest
from click.testing import CliRunner

from doctoragents_local import DalError, Study
from doctoragents_local.cli import main
from doctoragents_local.release import manifest, releases
from tests.support import edit_file


@pytest.fixture
def upgraded(monkeypatch):
    versions = manifest.libraries() | {"scikit-learn": "99.0"}
    for module in (manifest, releases):
        monkeypatch.setattr(module, "libraries", lambda: versions)


def releases_command(folder, *args, code=0):
    done = CliRunner().invoke(main, ["-C", str(folder), "releases", *map(str, args)])
    assert done.exit_code == code, done.output
    return done


def test_under_other_versions_a_release_that_reproduces_its_predictions_passes(registry, upgraded, runner):
    release = releases.Releases(registry.folder).load()
    assert release.manifest.changed_libraries()
    release.verify(runner)


def test_one_that_does_not_is_refused_until_retrain_rebuilds_it(registry, upgraded, monkeypatch):
    from doctoragents_local.evaluation.model import Members

    predict = Members.predict
    monkeypatch.setattr(
        Members, "predict", lambda *args: {name: margin + 0.001 for name, margin in predict(*args).items()}
    )
    with Study.open(registry.folder) as study:
        for attempt in (study.predict, lambda: study.use(1)):
            with pytest.raises(DalError, match=r"(?s)scikit-learn 99\.0.*dal retrain"):
                attempt()
        assert study.retrain().live == 2
        assert study.predict().height == 600


def test_retrain_rebuilds_a_damaged_fit_and_no_damaged_release_can_be_chosen(registry):
    (registry.folder / "releases/0001/linear.fitted").write_bytes(b"")
    assert registry.retrain().live == 2
    assert "damaged" in releases_command(registry.folder, "use", 1, code=1).stderr
    assert "no release 7" in releases_command(registry.folder, "use", 7, code=2).stderr
    listed = json.loads(releases_command(registry.folder, "list", "--json").stdout)["releases"]
    assert [(each["state"], bool(each["damage"])) for each in listed] == [("kept", True), ("live", False)]


def test_the_weights_in_the_manifest_cannot_change_unseen(registry):
    path = registry.folder / "releases/0001/manifest.json"
    edit_file(path, str(json.loads(path.read_text())["ensemble"]["weights"]["linear"]), "0.5")
    with pytest.raises(DalError, match=r"manifest\.json has changed"):
        releases.Releases(registry.folder).load()


def test_going_back_to_a_release_that_knew_a_forgotten_subject_says_so(registry):
    study = Study.open(registry.folder)
    assert study.use(1) == []
    study.forget("P0007")
    shutil.copytree(registry.folder / "releases/0001", registry.folder / "releases/0002")  # as if made since
    assert study.use(2) == []
    assert "since been forgotten" in releases_command(registry.folder, "use", 1).stderr
