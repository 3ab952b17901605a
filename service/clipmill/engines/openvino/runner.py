"""The blocking half of the `openvino` engine: load an exported model, and step it through an answer."""

import itertools
import json
import random
from collections.abc import Callable
from pathlib import Path
from typing import Any

import openvino
import openvino_genai as genai
import structlog
from huggingface_hub import snapshot_download

from clipmill.clip import Answer, Clip, Request
from clipmill.engines.describe import describe_model, model_files
from clipmill.engines.openvino.ticks import spread_over_time
from clipmill.engines.plain_text import PlainText
from clipmill.engines.protocol import check_fits, rejected, uncompilable
from clipmill.engines.tokens import decode
from clipmill.errors import ConfigError
from clipmill.settings.engine import EngineSettings

log = structlog.get_logger()

_REASONS = {genai.GenerationFinishReason.STOP: "stop", genai.GenerationFinishReason.LENGTH: "length"}


class OpenVinoRunner:
    def __init__(self, settings: EngineSettings) -> None:
        files = model_files(settings, download=True)
        files.folder()  # an absent model is not one in the wrong format
        if not files.find("openvino_language_model.xml") or (tokenizer := files.tokenizer()) is None:
            raise ConfigError(
                f"{settings.model!r} is not a vision-language model exported for OpenVINO, with its tokenizer.json: "
                "run `optimum-cli export openvino`, and set CLIPMILL_ENGINE__MODEL to the folder that it writes"
            )
        self.model = describe_model(settings, files)
        self._tokenizer = tokenizer
        self._plain = PlainText(tokenizer)
        self._numbers = itertools.count()
        properties = {key: value for key, value in settings.args.items() if key not in ("max_model_len", "revision")}
        device = properties.pop("device", "CPU")
        try:
            local = Path(settings.model).is_dir()
            folder = settings.model if local else snapshot_download(settings.model, revision=files.revision)
            # Unlike VLMPipeline, this tells an answer's tokens and why it ended.
            self._pipeline = genai.ContinuousBatchingPipeline(folder, genai.SchedulerConfig(), device, properties)
        except Exception as error:  # from the hub's client, or from OpenVINO
            raise ConfigError(f"OpenVINO cannot load {settings.model!r} on the device {device!r}: {error}") from error

    def answer(self, request: Request, abandoned: Callable[[], bool]) -> Answer:
        if request.generation.logit_bias:
            raise rejected("OpenVINO has no logit_bias; take it out of the recipe")
        check_fits(self.model, self.model.count_tokens(request.text), request)
        try:
            return self._run(self._submit(request), request, abandoned)
        except RuntimeError as error:
            if "xgrammar" in str(error):
                raise uncompilable(str(error).rpartition(".cc:")[2].lstrip("0123456789: ").strip()) from None
            log.exception("OpenVINO failed a request")
            return Answer("", "error")

    def _submit(self, request: Request) -> Any:
        head, images, videos, options = self._frames(request.clip) if request.clip else ("", [], [], {})
        prompt = head + self._plain(request.text)
        return self._pipeline.add_request(next(self._numbers), prompt, images, videos, self._config(request), **options)

    def _run(self, handle: Any, request: Request, abandoned: Callable[[], bool]) -> Answer:
        try:
            while self._pipeline.has_non_finished_requests():
                if abandoned():
                    return Answer("", "error")
                self._pipeline.step()
        finally:
            # A request that is left in the pipeline would fail or delay all that follow it.
            if self._pipeline.has_non_finished_requests():
                handle.cancel()
                self._pipeline.step()
        if handle.get_status() != genai.GenerationStatus.FINISHED:
            return Answer("", "error")
        [output] = handle.read_all()
        # OpenVINO takes probabilities before the grammar's mask, so under a schema they are not the ones promised.
        logprobs = output.generated_log_probs if request.logprobs and request.json_schema is None else None
        text, tokens = decode(self._tokenizer, output.generated_ids, logprobs)
        return Answer(
            text,
            _REASONS.get(output.finish_reason, "error"),
            prompt_tokens=handle.get_perf_metrics().get_num_input_tokens(),
            completion_tokens=len(output.generated_ids),
            tokens=tokens,
        )

    def _frames(self, clip: Clip) -> tuple[str, list[Any], list[Any], dict[str, Any]]:
        """The start of the message, in tags that OpenVINO turns into the model's own; and what the tags stand for."""
        if self.model.family.name == "images":
            head = self.model.family.layout(clip).as_text("<ov_genai_image_{index}>")
            return head, [openvino.Tensor(frame[None].copy()) for frame in clip.pixels], [], {}
        video = spread_over_time(clip)
        timing = genai.VideoMetadata()
        timing.fps, timing.frames_indices = video.fps, video.indices
        tensor = openvino.Tensor(video.pixels, shared_memory=True)
        return "<ov_genai_video_0>", [], [tensor], {"videos_metadata": [timing]}

    def _config(self, request: Request) -> Any:
        generation, schema = request.generation, request.json_schema
        config = self._pipeline.get_config()  # with the model's end tokens
        config.max_new_tokens = generation.max_tokens
        config.min_new_tokens = generation.min_tokens if schema is None else 0
        config.do_sample = generation.temperature > 0
        config.temperature = generation.temperature or 1.0
        config.top_p = generation.top_p
        config.top_k = generation.top_k or genai.GenerationConfig().top_k
        config.presence_penalty = generation.presence_penalty
        config.repetition_penalty = generation.repetition_penalty
        config.rng_seed = random.getrandbits(32) if generation.seed is None else generation.seed % 2**32
        config.logprobs = int(request.logprobs)
        if schema is not None:
            config.structured_output_config = genai.StructuredOutputConfig(json_schema=json.dumps(schema))
        return config
