"""Turn a request's text into chat messages in which it can only be text."""

import re
from collections.abc import Callable
from functools import lru_cache

# How control tokens are spelt: <|im_end|>, </s>, <start_of_turn>, [INST].
_MARKER = re.compile(r"<(?=[^\s<>]*[a-zA-Z])[^\s<>]{1,60}>|\[/?[A-Z_]{3,30}\]")
# Tokens may split differently where a text meets the chat template.
_SEAMS = 8


class Chat:
    """Builds and counts one model's messages, with its control tokens made harmless."""

    def __init__(self, count_tokens: Callable[[str], int]) -> None:
        self._count_tokens = lru_cache(maxsize=1024)(count_tokens)

    def messages(self, system: str, user: str) -> list[dict[str, str]]:
        """Return the system and user messages of a chat."""
        return [
            {"role": "system", "content": self.plain(system)},
            {"role": "user", "content": self.plain(user)},
        ]

    def count(self, text: str) -> int:
        """Return the tokens that the text takes in a message."""
        return self._count_tokens(self.plain(text))

    def overhead(self, system: str, user: str, prompt_tokens: int) -> int:
        """Return the tokens that the chat template adds, judged from one prompt of known length."""
        return prompt_tokens - self.count(system) - self.count(user) + _SEAMS

    def plain(self, text: str) -> str:
        """Put a space inside every marker that this model would read as one token."""

        def broken(match: re.Match[str]) -> str:
            marker = match[0]
            return f"{marker[0]} {marker[1:]}" if self._count_tokens(marker) == 1 else marker

        return _MARKER.sub(broken, text)
