import pytest

from fmpose.experiments import published


@pytest.mark.parametrize("name", published.SOURCES)
def test_load_table_parses_last_column_as_numbers(name):
    assert published.load_table(name).iloc[:, -1].max() > 0


def test_load_table_drops_deviations_and_load_as_text_keeps_them():
    assert published.load_table("table1").iloc[-1].tolist() == ["FMPose (top-k)", "yes", 200, 41.7, 30.6]
    assert published.load_as_text("table1")["MPJPE"].iloc[-1] == "41.7 ± 0.3"


def test_adaptive_receptive_field_table_matches_abstract():
    slowed = (
        published.load_table("adaptive_receptive_field")
        .query("video == 'slowed 10 times'")
        .set_index("receptive field")
    )
    assert slowed["time (s)"][81] / slowed["time (s)"][243] == pytest.approx(1 - 0.23, abs=0.005)
    assert slowed["MPJPE"][81] / slowed["MPJPE"][243] == pytest.approx(1.0036, abs=0.0001)


def test_load_table_rejects_unknown_name():
    with pytest.raises(ValueError, match="Unknown published table 'table10'"):
        published.load_table("table10")
