"""The flags of every command that tokenizes."""

from typing import Annotated, Any

import typer

from fastio.errors import SettingError

Phonemes = Annotated[
    str | None, typer.Option(metavar="LANGUAGE", help="Tokens are phonemes, as in en-us.")
]
Phonemized = Annotated[
    bool, typer.Option("--phonemized", help="With --phonemes: the transcripts are IPA already.")
]
Tokenizer = Annotated[
    str | None,
    typer.Option(
        help="'characters' (English), 'corpus' (the corpus's own characters), a tokenizer that "
        "fastio saved, a .txt file of symbols, or a SentencePiece model."
    ),
]
OnUnknown = Annotated[
    str | None,
    typer.Option(
        metavar="POLICY",
        help="For symbols that the tokenizer lacks: auto, checkpoint, warn, raise.",
    ),
]


def tokenizer_of(
    phonemes: str | None,
    tokenizer: str | None,
    corpus: Any,
    *,
    phonemized: bool = False,
    on_unknown: str | None = None,
) -> Any:
    """The tokenizer that the flags choose, or None."""
    from fastio import text

    if phonemes and tokenizer:
        raise SettingError("--phonemes and --tokenizer both choose the tokens; give one")
    if phonemized and not phonemes:
        raise SettingError("--phonemized needs --phonemes LANGUAGE")
    options: dict[str, Any] = {"on_unknown": on_unknown} if on_unknown else {}
    if phonemes:
        return text.Phonemes(phonemes, phonemized=phonemized, **options)
    if tokenizer is None:
        if on_unknown:
            raise SettingError("--on-unknown needs --tokenizer or --phonemes")
        return None
    if tokenizer == "characters":
        return text.Characters(**options)
    if tokenizer == "corpus":
        return text.Characters.from_corpus(corpus, **options)
    if tokenizer.endswith(".json"):
        return text.Tokenizer.load(tokenizer, **options)
    if tokenizer.endswith(".txt"):
        return text.Characters.from_file(tokenizer, **options)
    return text.SentencePiece(tokenizer, **options)
