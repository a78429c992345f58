"""Matcha-TTS's symbols, and what its `english_cleaners2` does before and after espeak-ng."""

import re
import string

from fastio._util.system import import_optional
from fastio.text.english import ABBREVIATIONS
from fastio.text.vocabulary import Vocabulary

# Its checkpoints depend on this order, with the apostrophe that comes twice.
_SYMBOLS = (
    f'_;:,.!?¡¿—…"«»“” {string.ascii_uppercase}{string.ascii_lowercase}'
    "ɑɐɒæɓʙβɔɕçɗɖðʤəɘɚɛɜɝɞɟʄɡɠɢʛɦɧħɥʜɨɪʝɭɬɫɮʟɱɯɰŋɳɲɴøɵɸθœɶʘɹɺɾɻʀʁɽʂʃʈʧʉʊʋⱱʌɣɤʍχʎʏʑʐʒʔʡʕʢ"
    "ǀǁǂǃˈˌːˑʼʴʰʱʲʷˠˤ˞↓↑→↗↘'\u0329'ᵻ"
)
# Its checkpoints were trained on this misspelling.
_TITLES = [
    (re.compile(rf"\b{short}\."), long)
    for short, long in (ABBREVIATIONS | {"mrs": "misess"}).items()
]
_WITHOUT_BRACKETS = str.maketrans("", "", "()[]{}")
_WHITESPACE = re.compile(r"\s+")


def vocabulary() -> Vocabulary:
    return Vocabulary(list(_SYMBOLS), pad="_", blank="_")


def clean_text(text: str) -> str:
    if not text.isascii():
        purpose = "Matcha's spelling of text beyond ASCII"
        text = import_optional("unidecode", package="unidecode", purpose=purpose).unidecode(text)
    text = text.lower()
    for pattern, long in _TITLES:
        text = pattern.sub(long, text)
    return text


def clean_phonemes(phonemes: str) -> str:
    return _WHITESPACE.sub(" ", phonemes.translate(_WITHOUT_BRACKETS))
