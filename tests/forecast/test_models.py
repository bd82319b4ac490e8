import io
import os
import zipfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from forecast import Forecaster, Models, models
from ingest import Request, WalltimeError
from tests.forecast.histories import END, SETTINGS, cluster, model, runs


@pytest.fixture
def folder(tmp_path):
    saved = Models(tmp_path / "models")
    saved.promote(saved.save(model()))
    return saved


def test_a_loaded_model_forecasts_as_the_saved_one(folder):
    jobs = cluster().jobs
    saved, loaded = (Forecaster(one, jobs, SETTINGS) for one in (model(), folder.load()))
    np.testing.assert_array_equal(saved.outlooks(jobs[-99:], END), loaded.outlooks(jobs[-99:], END))
    np.testing.assert_equal(folder.load().usage, model().usage)


def test_a_model_serves_only_once_promoted_and_is_private(folder):
    assert (folder.save(model()), folder.current_version()) == (2, 1)
    assert [info.version for info in folder.versions()] == [1, 2]
    assert not any(path.stat().st_mode & 0o077 for path in folder.folder.iterdir())
    with pytest.raises(WalltimeError, match="is the current one"):
        folder.remove(1)
    with pytest.raises(WalltimeError, match="there is no model 9"):
        folder.promote(9)


def test_a_save_that_fails_leaves_nothing_behind(folder, monkeypatch):
    def no_space(descriptor):
        raise OSError(28, "No space left on device")

    before = sorted(folder.folder.iterdir())
    monkeypatch.setattr("os.fsync", no_space)
    with pytest.raises(OSError, match="No space"):
        folder.save(model())
    assert sorted(folder.folder.iterdir()) == before


def test_a_damaged_model_is_refused_or_unharmed(folder):
    path = folder.folder / "000001.npz"
    whole = path.read_bytes()

    @given(st.floats(0, 1, exclude_max=True), st.booleans())
    def check(share, truncated):
        place = int(share * len(whole))
        rest = b"" if truncated else bytes([whole[place] ^ 0xFF]) + whole[place + 1 :]
        path.write_bytes(whole[:place] + rest)
        try:
            loaded = folder.load()
        except WalltimeError as error:
            assert "is damaged" in str(error)
        else:
            np.testing.assert_equal(loaded.arrays, model().arrays)

    check()


def test_a_pickle_in_a_model_is_never_opened(folder):
    pickled = io.BytesIO()
    np.save(pickled, np.array([{}], object))
    with zipfile.ZipFile(folder.folder / "000002.npz", "w") as archive:
        archive.writestr("about.npy", pickled.getvalue())
    with pytest.raises(WalltimeError, match="allow_pickle"):
        folder.load(2)
    assert [info.version for info in folder.versions()] == [1]


def test_a_model_of_a_newer_format_asks_for_an_upgrade(folder, monkeypatch):
    monkeypatch.setattr(models, "FORMAT", 0)
    with pytest.raises(WalltimeError, match="newer walltime"):
        folder.load()


@pytest.mark.parametrize("saved", sorted(Path(__file__).parent.glob("saved/*")))
def test_a_model_of_each_format_still_answers(saved):
    """Each was trained on synthetic jobs like these, by the release that introduced its format."""
    jobs = runs([3500, 3600, 3700] * 10, peak_mem_mb=3000, cpu_s=9000)
    forecaster = Forecaster(Models(saved).load(), jobs, SETTINGS)
    found = forecaster.forecast(Request("tester", name="solve"), jobs.end.max())
    assert found.typical_s == pytest.approx(3600, rel=0.1)


def test_a_model_with_a_bad_checksum_cannot_be_promoted(folder):
    path = folder.folder / f"{folder.save(model()):06d}.npz"
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 0xFF
    path.write_bytes(content)
    with pytest.raises(WalltimeError, match=r"000002\.npz is damaged"):
        folder.promote(2)
    assert folder.current_version() == 1


def test_a_link_that_nfs_made_but_reported_as_taken_is_kept(folder, monkeypatch):
    link = os.link

    def link_twice(source, target):
        link(source, target)
        link(source, target)

    monkeypatch.setattr(os, "link", link_twice)
    assert (folder.save(model()), folder.numbers()) == (2, [1, 2])


def test_a_number_that_another_process_took_meanwhile_is_passed_over(folder, monkeypatch):
    first = (folder.folder / "000001.npz").read_bytes()
    monkeypatch.setattr(folder, "numbers", list)  # as a stale listing of the folder
    assert folder.save(model()) == 2
    assert (folder.folder / "000001.npz").read_bytes() == first
