"""Replies from an OpenAI-compatible server."""

import base64
import io
import os
import re
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from dataclasses import replace
from functools import lru_cache
from itertools import islice
from typing import Any

import openai
from openai.types.chat import ChatCompletion, ChatCompletionMessage

from vlsft.batching.pixels import resample
from vlsft.console import printable, say
from vlsft.data.sample import Message, Sample, Screenshot
from vlsft.encoding.encoder import Encoder
from vlsft.errors import RunError, UserError, VlsftError
from vlsft.evaluate.outcome import Response, prompt_of
from vlsft.options.eval import EvalOptions

KEY_VARIABLE = "OPENAI_API_KEY"
MAX_FAILURES_IN_A_ROW = 8
# vLLM takes its repetition penalty from the model's generation config, and drops <|box_start|>, unless told this.
_VLLM_SETTINGS = {"repetition_penalty": 1.0, "skip_special_tokens": False}
_REFUSED = (openai.BadRequestError, openai.UnprocessableEntityError)


class _Failure(Exception):
    """One request failed, retries included, and others may not."""


class Endpoint:
    def __init__(self, options: EvalOptions, encoder: Encoder) -> None:
        self._options, self._encoder = options, encoder
        self._url = options.endpoint
        self._key = os.environ.get(KEY_VARIABLE, "").strip()
        self._client = openai.OpenAI(
            base_url=options.endpoint,
            api_key=self._key or "none",
            max_retries=options.max_retries,
            timeout=options.request_timeout,
        )
        self._extra: dict[str, Any] = _VLLM_SETTINGS
        self._picture = lru_cache(4 * options.concurrency)(self._encode_picture)
        self._structure = re.compile("|".join(map(re.escape, encoder.vocabulary.structure)))
        self._noted: set[str] = set()
        self._noting = threading.Lock()

    def responses(self, samples: Sequence[Sample]) -> Iterator[tuple[Sample, Response]]:
        """In the order that they come. A sample whose request fails is reported and left out."""
        waiting, failures, answered = iter(samples), 0, False
        pool = ThreadPoolExecutor(self._options.concurrency)
        running: dict[Any, Sample] = {}
        try:
            while True:
                # Until one reply has passed the checks, a wrong name or pixel limit should cost one request.
                room = (self._options.concurrency if answered else 1) - len(running)
                running |= {pool.submit(self._answer, sample): sample for sample in islice(waiting, room)}
                if not running:
                    return
                for done in wait(running, return_when=FIRST_COMPLETED).done:
                    sample = running.pop(done)
                    try:
                        yield sample, done.result()
                        failures, answered = 0, True
                    except _Failure as failure:
                        say(f"No reply for {sample.id!r}: {failure}")
                        if (failures := failures + 1) == min(MAX_FAILURES_IN_A_ROW, len(samples)):
                            raise RunError(
                                f"{self._url} failed {failures} time(s) in a row: {failure}\n"
                                "The same command continues from the replies so far."
                            ) from None
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
            self._client.close()

    def _answer(self, sample: Sample) -> Response:
        messages = [replace(message, parts=tuple(map(self._inert, message.parts))) for message in prompt_of(sample)]
        completion = self._complete(messages, self._options.max_new_tokens)
        self._check_size(sample, messages, completion)
        choice = completion.choices[0]
        return Response(_whole_text(choice.message), choice.finish_reason == "length")

    def _inert(self, part: str | Screenshot) -> str | Screenshot:
        """A server would read `<|im_end|>` in a user's text as the end of the turn. A zero-width space parts it."""
        if isinstance(part, Screenshot):
            return part
        return self._structure.sub(lambda token: f"{token[0][0]}\u200b{token[0][1:]}", part)

    def _complete(self, messages: Sequence[Message], max_tokens: int) -> ChatCompletion:
        try:
            completion = self._send([self._wire_form(message) for message in messages], max_tokens)
        except openai.APIError as error:
            raise self._explain(error) from None
        except ValueError as error:
            raise _Failure(f"its answer is not JSON: {error}") from None
        if not isinstance(completion, ChatCompletion) or not completion.choices or not completion.choices[0].message:
            raise _Failure("its answer is no chat completion. The address usually ends in /v1.")
        return completion

    def _send(self, messages: list[Any], max_tokens: int) -> ChatCompletion:
        def create(extra: dict[str, Any]) -> ChatCompletion:
            return self._client.chat.completions.create(
                model=self._options.served_model_name or str(self._options.model),
                messages=messages,
                max_tokens=max_tokens,
                temperature=0,
                frequency_penalty=0,  # which `transformers serve` reads as a repetition penalty of 1
                extra_body=extra,
            )

        extra = self._extra
        try:
            return create(extra)
        except _REFUSED:
            if not extra:
                raise
        completion = create({})
        self._extra = {}  # they were what this server refused
        return completion

    def _explain(self, error: openai.APIError) -> VlsftError | _Failure:
        cause = f"{error} {error.__cause__ or ''}".strip()
        cause = printable((cause.replace(self._key, "***") if self._key else cause)[:500])
        if isinstance(error, openai.AuthenticationError | openai.PermissionDeniedError):
            return UserError(f"{self._url} refused the key in {KEY_VARIABLE}: {cause}")
        if isinstance(error, openai.NotFoundError):
            return UserError(f"{self._url} has no such path or model: {cause}\n{_NAME_HINT}")
        if isinstance(error, openai.APIConnectionError) and not isinstance(error, openai.APITimeoutError):
            return RunError(f"{self._url} cannot be reached: {cause}\nThe same command continues where this stopped.")
        return _Failure(f"{cause} {_NAME_HINT}" if isinstance(error, _REFUSED) and "model" in cause else cause)

    def _wire_form(self, message: Message) -> dict[str, Any]:
        if all(isinstance(part, str) for part in message.parts):
            return {"role": message.role, "content": "".join(map(str, message.parts))}
        content = [
            {"type": "text", "text": part}
            if isinstance(part, str)
            else {"type": "image_url", "image_url": {"url": self._picture(part)}}
            for part in message.parts
        ]
        return {"role": message.role, "content": content}

    def _encode_picture(self, screenshot: Screenshot) -> str:
        stream = io.BytesIO()
        resample(screenshot, self._encoder.resize(screenshot.size)).save(stream, "PNG", compress_level=1)
        return "data:image/png;base64," + base64.b64encode(stream.getvalue()).decode()

    def _check_size(self, sample: Sample, messages: Sequence[Message], completion: ChatCompletion) -> None:
        surplus = self._surplus(messages, completion)
        if surplus is None:
            self._note("The server reports no usage.prompt_tokens, so whether it resizes screenshots is not checked.")
        elif surplus:
            # Another chat template shifts the count too, and does so without the screenshots as well.
            text_only = [replace(m, parts=tuple(p for p in m.parts if isinstance(p, str))) for m in messages]
            of_text = self._surplus(text_only, self._complete(text_only, 1)) or 0
            pictures = self._encoder.encode_prompt(messages).pictures
            # A server may part each screenshot from its neighbours with newlines.
            if abs(surplus - of_text) > 2 * len(pictures) and pictures:
                sent, limits = sum(picture.tokens for picture in pictures), self._encoder.limits
                raise UserError(
                    f"{self._url} resized the screenshots again: those of {sample.id!r} were sent as {sent} tokens "
                    f"({', '.join(str(picture.size) for picture in pictures)}) and counted as "
                    f"{sent + surplus - of_text}, so its points would be in another frame. Serve the model with "
                    f"min_pixels {limits.min_pixels} and max_pixels {limits.max_pixels}, or pass the server's limits "
                    "as --min_pixels and --max_pixels."
                )
            self._note("The server's prompt differs from the trained one by a few tokens: check its chat template.")

    def _surplus(self, messages: Sequence[Message], completion: ChatCompletion) -> int | None:
        counted = completion.usage and completion.usage.prompt_tokens
        return counted - len(self._encoder.encode_prompt(messages)) if counted else None

    def _note(self, message: str) -> None:
        with self._noting:
            if message not in self._noted:
                self._noted.add(message)
                say(message)


_NAME_HINT = "The address usually ends in /v1, and --served_model_name gives the server's name for the model."


def _whole_text(message: ChatCompletionMessage) -> str:
    """Servers move thoughts and tool calls out of the text. Put them back as the model wrote them."""
    thought = getattr(message, "reasoning_content", None) or getattr(message, "reasoning", None)
    calls = [
        f'<tool_call>\n{{"name": "{call.function.name}", "arguments": {call.function.arguments}}}\n</tool_call>'
        for call in message.tool_calls or ()
        if call.type == "function"
    ]
    return "\n".join(filter(None, [thought and f"<think>{thought}</think>", message.content, *calls]))
