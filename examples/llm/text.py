"""Between text and tokens: the model's own tokenizer, chat template and stop tokens."""

import datetime
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NoReturn

import jinja2.sandbox
import tokenizers

from checkpoint import ModelError, read_json


class Text:
    def __init__(self, folder: Path) -> None:
        try:
            self.tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
        except Exception as error:  # tokenizers raises nothing narrower
            raise ModelError(f"cannot read {folder / 'tokenizer.json'}: {error}") from error
        self.tokenizer.no_padding()
        self.tokenizer.no_truncation()

        self.settings = read_json(folder / "tokenizer_config.json", optional=True)
        template, file = self.settings.get("chat_template"), folder / "chat_template.jinja"
        if isinstance(template, list):
            template = {each["name"]: each["template"] for each in template}.get("default")
        self.template = file.read_text("utf-8") if file.exists() else template or ""

        self.stops: set[int] = set()
        for name in ("config.json", "generation_config.json"):
            ids = read_json(folder / name, optional=True).get("eos_token_id")
            self.stops.update(ids if isinstance(ids, list) else [] if ids is None else [ids])

    def encode(self, prompt: str, chat: bool = True) -> list[int]:
        """As a user's message if the model has a chat template, or else as text to continue."""
        if chat and self.template:
            return list(self.tokenizer.encode(self._as_chat(prompt), add_special_tokens=False).ids)
        return list(self.tokenizer.encode(prompt).ids)

    def decode(self, tokens: Iterable[int]) -> Iterator[str]:
        """Text as soon as it is whole: a character may take several tokens."""
        stream = tokenizers.decoders.DecodeStream(skip_special_tokens=True)
        for token in tokens:
            if token in self.stops:
                return
            yield stream.step(self.tokenizer, token) or ""

    def _as_chat(self, prompt: str) -> str:
        def refuse(message: str) -> NoReturn:
            raise jinja2.TemplateError(message)

        special = {
            name: token["content"] if isinstance(token, dict) else token
            for name, token in self.settings.items()
            if name.endswith("_token") and token
        }
        sandbox = jinja2.sandbox.ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        try:
            return sandbox.from_string(self.template).render(
                special,
                messages=[{"role": "user", "content": prompt}],
                add_generation_prompt=True,
                raise_exception=refuse,
                strftime_now=datetime.datetime.now().strftime,
            )
        except jinja2.TemplateError as error:
            raise ModelError(f"the chat template fails: {error}") from error
