"""Notice a server or gateway that answers without the frames. The model would describe a video that it never saw."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from tokenizers import Tokenizer

from clipmill.clip import Answer, Generation, Request
from clipmill.engines.remote import Misconfigured
from clipmill.families import Family

_MARKER_TOKENS = 4  # for each image, or pair of frames
_NOTE_TOKENS = 16  # for what a gateway may put in a video's place


@dataclass(frozen=True)
class FrameCheck:
    """Servers count an image in many ways. So a low count only raises a doubt, which the same text alone settles."""

    address: str
    family: Family
    tokenizer: Tokenizer | None
    generate: Callable[[Request], Awaitable[Answer]]

    async def check(self, request: Request, answer: Answer) -> None:
        """Raises Misconfigured. A server that counts no tokens cannot be checked."""
        if request.clip is None or not answer.prompt_tokens:
            return
        count, parts = len(request.clip.seconds), self.family.layout(request.clip).parts
        stamps = sum(len(part.get("text", "")) for part in parts)
        without_pixels = (stamps or _NOTE_TOKENS) + _MARKER_TOKENS * count // self.family.group
        if answer.prompt_tokens > self._text_tokens(request.text) + self.family.template_tokens + without_pixels:
            return
        alone = (await self.generate(Request(request.text, None, Generation(max_tokens=1)))).prompt_tokens
        if alone and answer.prompt_tokens - alone <= without_pixels:
            raise Misconfigured(
                f"the frames do not reach the model: {self.address} counted {answer.prompt_tokens} prompt tokens "
                f"with {count} frames, and {alone} for the text alone. Check that the model takes images and that no "
                "gateway drops them; for a server without video input, set CLIPMILL_ENGINE__FAMILY=images. "
                "If it only leaves images out of its count, set CLIPMILL_ENGINE__CHECK_FRAMES=false"
            )

    def _text_tokens(self, text: str) -> int:
        data = text.encode(errors="replace")
        # English and Chinese both take about four bytes a token.
        return len(self.tokenizer.encode(data.decode())) if self.tokenizer else len(data) // 3
