"""Transcribe up to 30 seconds of speech with Whisper."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

import torch
from transformers import AutoModelForSpeechSeq2Seq, GenerationMixin
from transformers.generation.logits_process import WhisperTimeStampLogitsProcessor

from clipmill.clip import SOUND_RATE, Answer, Request, Role
from clipmill.engines.protocol import rejected
from clipmill.engines.transformers.weights import load_with_processor
from clipmill.schema.timed import TimedText, timed_text
from clipmill.settings.engine import EngineSettings

_STAMP_SECONDS = 0.02


class WhisperRunner:
    def __init__(self, settings: EngineSettings) -> None:
        loaded = load_with_processor(AutoModelForSpeechSeq2Seq, settings, Role.TRANSCRIBE)
        self.model, self._weights, self._processor = loaded
        self.batch_size = 4 if self._weights.device.type == "cpu" else 32
        self._config = self._weights.generation_config
        self._languages: dict[str, int] = {
            token.strip("<|>"): number for token, number in (getattr(self._config, "lang_to_id", None) or {}).items()
        }

    def answer(self, requests: Sequence[Request]) -> list[Answer]:
        with torch.inference_mode():
            alike = groupby(requests, lambda request: request.generation.temperature)
            return [answer for temperature, some in alike for answer in self._transcribe([*some], temperature)]

    def _transcribe(self, requests: Sequence[Request], temperature: float) -> list[Answer]:
        """Whisper's own `generate` would encode each sound once more for its language, and again after a last pause."""
        weights, config = self._weights, self._config
        sounds = [request.samples for request in requests]
        features = self._processor.feature_extractor(sounds, sampling_rate=SOUND_RATE, return_tensors="pt")
        encoded = weights.get_encoder()(features.input_features.to(weights.device, weights.dtype))
        languages = self._spoken(requests, encoded)
        prompts = [
            [config.decoder_start_token_id]
            + ([self._languages[language], config.task_to_id["transcribe"]] if self._languages else [])
            for language in languages
        ]
        written = GenerationMixin.generate(
            weights,
            encoder_outputs=encoded,
            decoder_input_ids=torch.tensor(prompts, device=weights.device),
            attention_mask=torch.ones(features.input_features[:, 0].shape, device=weights.device),
            logits_processor=[WhisperTimeStampLogitsProcessor(config, len(prompts[0]))],
            max_length=min(weights.config.max_target_positions, max(each.generation.max_tokens for each in requests)),
            **({"do_sample": True, "temperature": temperature} if temperature else {}),
        )
        return [
            self._answer(ids[len(prompts[0]) :], len(sound) / SOUND_RATE, language)
            for ids, sound, language in zip(written.tolist(), sounds, languages, strict=True)
        ]

    def _spoken(self, requests: Sequence[Request], encoded: Any) -> list[str]:
        """The language that each request names, or else the one that the model hears."""
        known = self._languages or {"en": 0}
        for language in {request.language for request in requests} - {None, *known}:
            raise rejected(f"{self.model.name} knows no language {language!r}")
        heard = [0] * len(requests)
        if self._languages and not all(request.language for request in requests):
            heard = self._weights.detect_language(encoder_outputs=encoded, generation_config=self._config).tolist()
        names = {number: name for name, number in known.items()}
        return [request.language or names[number] for request, number in zip(requests, heard, strict=True)]

    def _answer(self, ids: list[int], seconds: float, language: str) -> Answer:
        """Time stamps stand before and after each run of words, but the last may be missing."""
        first_stamp, end = self._config.no_timestamps_token_id + 1, self._config.eos_token_id
        stopped, ids = end in ids, ids[: ids.index(end)] if end in ids else ids
        segments, start, words = list[TimedText](), 0.0, list[int]()
        for number in [*ids, first_stamp + round(seconds / _STAMP_SECONDS)]:
            if number < first_stamp:
                words.append(number)
                continue
            time = (number - first_stamp) * _STAMP_SECONDS
            if words:
                text = self._processor.tokenizer.decode(
                    words, skip_special_tokens=True, clean_up_tokenization_spaces=False
                )
                segments.append(timed_text(start, time, text))
            start, words = time, []
        text, reason = "".join(segment["text"] for segment in segments), "stop" if stopped else "length"
        return Answer(text, reason, completion_tokens=len(ids), segments=tuple(segments), language=language)
