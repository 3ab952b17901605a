"""Cuts from files that are laid out in unusual ways."""

import numpy as np
import pytest

from clipmill.video.cut import cutter
from clipmill.video.decode import seeking
from tests.support.decoding import ffmpeg
from tests.support.packing import Played, labelled
from tests.support.videos import write_video
from tests.video.test_cut import cut


@pytest.mark.parametrize("sought", [True, False])
def test_a_clip_as_long_as_the_first_fragment_is_not_taken_for_the_whole_file(tmp_path, monkeypatch, sought):
    if not sought:
        monkeypatch.setattr(seeking, "_FORMATS", ())
    dash = ["-g", 40, "-sc_threshold", 0, "-bf", 0, "-movflags", "dash+global_sidx+frag_keyframe"]
    ffmpeg("-i", write_video(tmp_path / "a.mp4", 120), *dash, tmp_path / "dash.mp4")
    for start in (0, 40, 80):
        clip = cut(labelled(tmp_path / "dash.mp4", start, start + 39))
        assert Played(clip.data).numbers == [*range(start, start + 40)]


@pytest.mark.parametrize(("later", "beep"), [("-ac 6 -ar 48000", 1.465), ("-ac 2 -ar 32000", 1.484)])
def test_sound_that_changes_its_channels_or_rate_goes_on(tmp_path, later, beep):
    sounds = [("0", "-ac 2 -ar 48000"), ("sin(4000*t)*between(t,0.5,0.6)", later)]
    parts = [
        ffmpeg("-f", "lavfi", "-i", f"aevalsrc='{wave}':d=0.96", *how.split(), "-f", "ac3", "-") for wave, how in sounds
    ]
    (tmp_path / "a.ac3").write_bytes(b"".join(parts))
    ffmpeg("-i", write_video(tmp_path / "a.mp4", 20, fps=10), "-i", tmp_path / "a.ac3", "-c", "copy", tmp_path / "a.ts")
    for start in (5, 12):
        (tmp_path / "cut.mp4").write_bytes(cut(labelled(tmp_path / "a.ts", start, 19)).data)
        samples = np.frombuffer(ffmpeg("-i", tmp_path / "cut.mp4", "-ac", 1, "-f", "f32le", "-"), np.float32)
        assert np.argmax(np.abs(samples) > 0.1) / 48000 == pytest.approx(beep - start / 10, abs=0.003)


def test_looking_for_borders_in_a_long_clip_does_not_pass_for_a_hung_decoder(tmp_path, monkeypatch):
    beats = []
    monkeypatch.setattr(cutter, "heartbeat", lambda: beats.append(1))
    assert cut(labelled(write_video(tmp_path / "a.mp4", 20)), crop_borders=True).copied
    assert len(beats) >= 20
