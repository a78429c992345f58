"""The C interface of espeak-ng. For helper processes only."""

import ctypes
import os
import re
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

_SYNCHRONOUS = 2
_DO_NOT_EXIT = 0x8000
_UTF8 = 1
_END_PAUSE = 0x1000
_IPA = 2
_SEPARATED_IPA = ord("_") << 8 | _IPA

# Text of this kind is one clause, and leaves no state behind unless the language switches.
_BARE_WORDS = re.compile(r"[A-Za-z0-9 '-]{0,500}")
# The word "i" ends a clause in this language.
_LOJBAN = "art/jbo"
_REMEMBERED_PIECES = 4096


class EspeakError(Exception):
    """espeak-ng refused a call."""


class Clause(NamedTuple):
    phonemes: str
    end_byte: int | None
    """How far espeak-ng has read: one character into the next clause, or None after the last."""
    terminator: int | None
    """espeak-ng's code for the closing punctuation, from the builds that tell it."""


class Espeak:
    """A loaded espeak-ng whose answers do not depend on what it was asked before."""

    def __init__(self, library: str, data: str) -> None:
        self._c = c = ctypes.CDLL(library)
        c.espeak_Info.restype = c.espeak_TextToPhonemes.restype = ctypes.c_char_p
        self._with_terminator = getattr(c, "espeak_TextToPhonemesWithTerminator", None)
        if self._with_terminator:
            self._with_terminator.restype = ctypes.c_char_p
        if c.espeak_Initialize(_SYNCHRONOUS, 0, os.fsencode(data), _DO_NOT_EXIT) <= 0:
            raise EspeakError("it cannot read the data")
        self.version: str = c.espeak_Info(None).decode()
        self._voice = ""
        self._spoken: list[str] = []
        self._clauses_to_speak = 0
        self._listen()
        # Short pieces, such as "and" or "however", recur.
        self._remembered = lru_cache(_REMEMBERED_PIECES)(self._in_clean_state)

    def select_voice(self, voice: str) -> None:
        if voice != self._voice:
            if self._c.espeak_SetVoiceByName(os.fsencode(voice)) != 0:
                raise EspeakError(f"espeak-ng cannot load its voice {voice!r}")
            self._voice = voice

    def translated(self, text: str) -> list[Clause]:
        """The clauses from the plain call, with "_" between phonemes."""
        return self._remembered(self._translate, text, self._voice)

    def terminated(self, text: str) -> list[Clause]:
        """The clauses from the plain call, with terminators if this build tells them."""
        return self._remembered(self._translate_with_terminators, text, self._voice)

    def spoken(self, text: str) -> list[Clause]:
        """The clauses as the command line prints them, after intonation has changed them."""
        return self._remembered(self._speak, text, self._voice)

    def _in_clean_state(
        self, convert: Callable[[str], list[Clause]], text: str, _voice: str
    ) -> list[Clause]:
        clauses = convert(text)
        # Foreign letters leave another language's phoneme table selected, and ".." leaves a dot
        # that is read out with the next text. Only the start of a synthesis resets both.
        if not _BARE_WORDS.fullmatch(text) or any("(" in each.phonemes for each in clauses):
            self._synthesize("", clause_count=0)
        return clauses

    def _translate(self, text: str, mode: int = _SEPARATED_IPA, ends: bool = False) -> list[Clause]:
        # Not create_string_buffer, which makes a new type for each length.
        encoded = ctypes.c_char_p(text.encode())
        start = ctypes.c_void_p.from_buffer(encoded).value or 0
        cursor, code = ctypes.c_void_p(start), ctypes.c_int()
        clauses = []
        while cursor.value:
            if ends and self._with_terminator:
                ipa = self._with_terminator(ctypes.byref(cursor), _UTF8, mode, ctypes.byref(code))
                terminator = code.value
            else:
                ipa = self._c.espeak_TextToPhonemes(ctypes.byref(cursor), _UTF8, mode)
                terminator = None
            if ipa is None:
                raise EspeakError("espeak-ng cannot decode it")
            end_byte = cursor.value - start if cursor.value else None
            clauses.append(Clause(ipa.decode(errors="replace"), end_byte, terminator))
        return clauses

    def _translate_with_terminators(self, text: str) -> list[Clause]:
        return self._translate(text, _IPA, ends=True)

    def _speak(self, text: str) -> list[Clause]:
        # A clause's phonemes come before its audio, which is most of the work. So count the
        # clauses first, and stop the synthesis when the last one has come.
        is_one_clause = _BARE_WORDS.fullmatch(text) and self._voice != _LOJBAN
        return self._synthesize(text, 1 if is_one_clause else len(self.translated(text)))

    def _synthesize(self, text: str, clause_count: int) -> list[Clause]:
        self._spoken, self._clauses_to_speak = [], clause_count
        encoded = text.encode()
        size = ctypes.c_size_t(len(encoded) + 1)
        if status := self._c.espeak_Synth(encoded, size, 0, 1, 0, _UTF8 | _END_PAUSE, None, None):
            raise EspeakError(f"espeak-ng failed with status {status}")
        return [Clause(phonemes, None, None) for phonemes in self._spoken]

    def _listen(self) -> None:
        def note_clause(phonemes: bytes) -> int:
            self._spoken.append(phonemes.decode(errors="replace"))
            return 0

        def heard_enough(*_audio: object) -> int:
            return len(self._spoken) >= self._clauses_to_speak

        pointer, integer = ctypes.c_void_p, ctypes.c_int
        self._callbacks = (
            ctypes.CFUNCTYPE(integer, ctypes.c_char_p)(note_clause),
            ctypes.CFUNCTYPE(integer, pointer, integer, pointer)(heard_enough),
        )
        self._c.espeak_SetPhonemeCallback(self._callbacks[0])
        self._c.espeak_SetSynthCallback(self._callbacks[1])
        # The callback gets the trace's format. The trace itself goes to stderr, which is discarded.
        self._c.espeak_SetPhonemeTrace(_SEPARATED_IPA, None)
