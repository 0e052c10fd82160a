import logging

from sparkfm.data import progress


def test_track_progress_logs_lines_outside_terminal(caplog):
    with caplog.at_level(logging.INFO, "sparkfm"), progress.track_progress("pass", 5, completed=2) as record_step:
        record_step("loss 0.5")
    assert caplog.messages == ["pass 3  loss 0.5"]


def test_track_progress_draws_bar_in_terminal(monkeypatch, capsys, caplog):
    monkeypatch.setattr(progress, "_is_interactive", lambda: True)
    monkeypatch.setattr(progress, "_BAR_DELAY_SECONDS", 0)
    with caplog.at_level(logging.INFO, "sparkfm"), progress.track_progress("pass", 4) as record_step:
        record_step("loss 0.5")
    output = capsys.readouterr().err
    assert "1/4" in output and "loss 0.5" in output and not caplog.messages
