from doctoragents_local.report.wording import duration, percent


def test_durations_in_words():
    words = {"5y": "5 years", "1y": "1 year", "365d": "365 days", "1d": "24 hours", "1.5h": "90 minutes"}
    assert {text: duration(text) for text in words} == words


def test_a_share_is_never_rounded_to_none_or_all():
    assert [percent(each) for each in (0, 0.001, 0.5, 0.997, 1)] == ["0%", "0.1%", "50%", "over 99%", "100%"]
