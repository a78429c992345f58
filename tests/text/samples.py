import random

from fastio.text.table import tokenize_corpus

SENTENCES = [
    "and, as it were, but.",
    'He said "of the apple" (and the egg) twice; then—nothing…',
    '"Where?" asked Mr. Smith & Co. at 3:05 pm, for $1,234.50.',
    "It's 19,99 or 3.14, not 1. 5!",
    "  spaces  around , marks  ",
    "no punctuation at all",
    "«Quoted», “twice” [over] {again}",
    "?",
]


def tokenize(tokenizer, texts, **options):
    return tokenize_corpus(tokenizer, texts, name_row=lambda row: f"line {row + 1}", **options)


def rows_of(table):
    return [ids.tolist() for ids in table]


def jumbles(fragments, count, longest=9):
    generator = random.Random(0)
    return [
        "".join(generator.choices(fragments, k=generator.randint(1, longest))) for _ in range(count)
    ]


def ljspeech(data):
    """The 600 lines of the validation and test lists."""
    paths = [data / f"text/vits/ljs_audio_text_{split}_filelist.txt" for split in ("val", "test")]
    return [line.split("|")[1] for path in paths for line in path.read_text("utf-8").splitlines()]


def common_voice(data, locale):
    lines = (data / f"text/commonvoice_tsv/{locale}.tsv").read_text("utf-8").splitlines()
    column = lines[0].split("\t").index("sentence")
    return [line.split("\t")[column] for line in lines[1:]]
