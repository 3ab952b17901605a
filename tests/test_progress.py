import io
import sys
import time

from clipmill import progress


class Terminal(io.StringIO):
    def isatty(self):
        return True


def slowly(count, seconds):
    for number in range(count):
        time.sleep(seconds)
        yield number


def test_a_log_gets_whole_plain_lines_and_none_for_quick_work(capsys, monkeypatch):
    assert list(progress.counted(range(3), "reading")) == [0, 1, 2]
    assert capsys.readouterr().err == ""
    monkeypatch.setattr(progress, "_LOG_SECONDS", 0.01)
    assert list(progress.counted(slowly(2, 0.02), "sending", 2)) == [0, 1]
    log = capsys.readouterr().err
    assert [line.partition(" [")[0] for line in log.split("\n")] == ["sending:  50% 1/2", "sending: 100% 2/2", ""]
    assert log.replace("\n", "").isprintable()


def test_on_a_terminal_a_warning_gets_a_line_of_its_own_and_the_bar_is_erased(monkeypatch):
    monkeypatch.setattr(sys, "stderr", Terminal())
    for number in progress.counted(slowly(2, 0.3), "sending", 2):
        if number:
            progress.warn("line 2: \x1b[2J")
    shown = sys.stderr.getvalue()
    assert "1/2" in shown
    assert [line.rstrip("\r").rpartition("\r")[2].strip() for line in shown.split("\n")] == ["line 2: \\x1b[2J", ""]
