"""Between text and tokens: the model's own tokenizer, chat template and stop tokens."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import transformers

from checkpoint import ModelError, read_json, with_defaults


class Text:
    def __init__(self, folder: Path) -> None:
        settings = read_json(folder / "config.json")
        config = with_defaults(settings)
        read_json(folder / "tokenizer.json")  # without it, transformers may make an empty tokenizer
        try:
            self.tokenizer = transformers.AutoTokenizer.from_pretrained(
                folder, config=config, trust_remote_code=False
            )
        except Exception as error:  # tokenizers raises nothing narrower
            raise ModelError(f"cannot read the tokenizer in {folder}: {error}") from error

        generation = read_json(folder / "generation_config.json", optional=True) or settings
        ids = generation.get("eos_token_id")
        self.stops = {self.tokenizer.eos_token_id, *(ids if isinstance(ids, list) else [ids])}

    def encode(self, prompt: str, chat: bool = True) -> list[int]:
        """As a user's message if the model has a chat template, or else as text to continue."""
        if not (chat and self.tokenizer.chat_template):
            return list(self.tokenizer.encode(prompt))
        messages = [{"role": "user", "content": prompt}]
        try:
            encoded = self.tokenizer.apply_chat_template(messages, add_generation_prompt=True)
        except Exception as error:  # a template is a program, and can raise anything
            raise ModelError(f"the chat template fails: {error}") from error
        return list(encoded["input_ids"])

    def show(self, tokens: Iterable[int]) -> Iterator[int]:
        """Passes the tokens on until the turn ends, and prints their text once it is whole."""
        streamer = transformers.TextStreamer(
            self.tokenizer, skip_special_tokens=True, clean_up_tokenization_spaces=False
        )
        for token in tokens:
            if token in self.stops:
                break
            streamer.put(np.array([token]))
            yield token
        streamer.end()
