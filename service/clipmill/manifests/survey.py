"""Look over a manifest's rows for a range that would be lost or misread.

Pre-cut clips often come with the range that they were cut from, which is rightly metadata. So this asks only where
the jobs would surely be wrong, and otherwise warns.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from clipmill.manifests.columns import ManifestColumns, column_option
from clipmill.manifests.guesses import RangeGuess, range_guesses
from clipmill.manifests.nested import key_of
from clipmill.manifests.probe import Length, is_at_hand, lengths
from clipmill.manifests.row import Note, Reading
from clipmill.redact import redact_url
from clipmill.schema.job import Job
from clipmill.settings.sources import SourceSettings

FIRST_ROWS = 100
_SEARCHED_ROWS = 50_000
_PROBED_VIDEOS = 5
_SLACK_SECONDS = 1  # A clip that was cut without encoding it again is a little longer than its range.
_SAME_RATE = 0.02


class Question(NamedTuple):
    text: str
    options: list[str]
    """Those of the likeliest answer."""


@dataclass(frozen=True)
class ManifestSurvey:
    columns: ManifestColumns
    sources: SourceSettings
    readings: Callable[[], Iterator[Reading]]
    note: Note

    def question(self, first: Sequence[Reading]) -> Question | None:
        """Warns of all that is only doubtful."""
        self._check_keys(first)
        self._check_frames([row for row in first if row.job.start_frame is not None and row.job.end_frame])
        whole = [row for row in first if _is_whole(row.job)]
        guesses = [guess for guess in self._guesses(whole) if not self.columns.settles(guess.names)]
        if not guesses:
            return None
        guess, keep = guesses[0], " ".join(dict.fromkeys(column_option(g.names[0], "metadata") for g in guesses))
        looks = f"{_named(guess)} like a range"
        in_doubt = guess.targets[0][1] == "range_seconds" or not (guess.in_frames or "_ms" in guess.targets[0][1])
        frames = " (or range_frames, start_frame and end_frame, if it counts frames)" if in_doubt else ""
        if proof := self._proof_in_rows(guess) or self._proof_in_videos(guess, whole):
            text = f"{looks}, and {proof}. To label whole videos all the same, give {keep}"
            return Question(f"{text}. To label only the range, give {' '.join(guess.options)}{frames}", guess.options)
        self.note(
            f"{looks}, but each whole video will be labelled. If the videos are already cut, that is right, and "
            f"{keep} says so. To label only the range, give {' '.join(guess.options)}{frames}"
        )
        return None

    def _guesses(self, rows: Sequence[Reading]) -> list[RangeGuess]:
        """One that rests on values alone must hold in every row."""
        found = dict.fromkeys(
            guess for row in rows if row.job.metadata for guess in range_guesses(row.cells, self.columns)
        )
        return [guess for guess in found if guess.by_name or all(guess.ranges(row.cells) is not None for row in rows)]

    def _proof_in_rows(self, guess: RangeGuess) -> str | None:
        seen: dict[str, tuple[float, float]] = {}
        for cells, job in islice(self.readings(), _SEARCHED_ROWS):
            if _is_whole(job) and (ranges := guess.ranges(cells)):
                if len(ranges) > 1:
                    return f"one row holds {len(ranges)} ranges of {redact_url(job.url)}"
                if seen.setdefault(job.url, ranges[0]) != ranges[0]:
                    return f"several rows hold different ranges of {redact_url(job.url)}"
        return None

    def _proof_in_videos(self, guess: RangeGuess, rows: Sequence[Reading]) -> str | None:
        for row, (start, end), video in self._measured(guess, rows):
            scale = video.fps if guess.in_frames else 1
            seconds = (end - start) / scale
            if video.seconds > seconds + _SLACK_SECONDS and start / scale < video.seconds:
                return f"{redact_url(row.job.url)} lasts {video.seconds:.1f} s, not the range's {seconds:.1f} s"
        return None

    def _measured(
        self, guess: RangeGuess, rows: Iterable[Reading]
    ) -> list[tuple[Reading, tuple[float, float], Length]]:
        """Rows whose video can be read, each with its first range."""
        ranged = [(row, ranges[0]) for row in rows if (ranges := guess.ranges(row.cells))]
        urls = [url for url in dict.fromkeys(row.job.url for row, _ in ranged) if is_at_hand(url, self.sources)]
        videos = lengths(urls[:_PROBED_VIDEOS], self.sources)
        return [(row, pair, videos[row.job.url]) for row, pair in ranged if row.job.url in videos]

    def _check_frames(self, rows: Sequence[Reading]) -> None:
        """Where the jobs go by frames and the rows also hold times, the two must name the same clip."""
        guess = next((guess for guess in self._guesses(rows) if guess.by_name and not guess.in_frames), None)
        if guess is None:
            return
        timed = [(row, ranges[0]) for row in rows if (ranges := guess.ranges(row.cells))]
        frames = [name for name in timed[0][0].cells if self.columns.field_of(name) in ("start_frame", "end_frame")]
        options = " ".join([*guess.options, *(column_option(name, "metadata") for name in frames)])
        times = " and ".join(map(repr, guess.names))
        measured = self._measured(guess, rows)
        for row, (_, end), video in measured:
            if abs((row.job.end_frame or 0) - end * video.fps) > 2 + _SAME_RATE * end * video.fps:
                self.note(
                    f"the frames disagree with {times}: they count {(row.job.end_frame or 0) / end:.3g} a second, and "
                    f"{redact_url(row.job.url)} has {video.fps:.3g}. To go by the times, give {options}"
                )
                return
        if any(row.job.start_frame == 1 and start == 0 for row, (start, _) in timed):
            self.note(
                f"by {times}, the frames count from 1, and a job's count from 0. To go by the times, give {options}"
            )
        elif not measured:
            row, (_, end) = max(timed, key=lambda each: each[1][1])
            self.note(
                f"by {times}, the frames count {(row.job.end_frame or 0) / end:.3g} a second. "
                f"If the videos have another rate, or are already cut, the frames are wrong. "
                f"To go by the times, give {options}"
            )

    def _check_keys(self, rows: Sequence[Reading]) -> None:
        for cells, job in rows:
            bucket, key = key_of(cells, "bucket"), key_of(cells, "key")
            if bucket and key and re.search(r"\+|%[0-9A-F]{2}", text := str(cells[key])) and job.url.endswith(text):
                if "LastModifiedDate" not in cells and not self.columns.unquotes:
                    option = column_option(None, f"s3://{{{bucket}}}/{{{key}:unquote}}")
                    self.note(f"{text!r} is taken as written. An S3 inventory's keys are URL-encoded: give {option}")
                return


def _is_whole(job: Job) -> bool:
    return job.start_frame is job.end_frame is job.start_seconds is job.end_seconds is None


def _named(guess: RangeGuess) -> str:
    return " and ".join(map(repr, guess.names)) + (" look" if guess.names[1:] else " looks")
